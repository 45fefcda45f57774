#include "targets/ipu21/exchange/kernel_cycles.h"

#include <algorithm>

#include "support/parallel.h"
#include "targets/ipu21/target/cost.h"

namespace tw::ipu::exchange {

KernelCycles::KernelCycles(const low::Program& program, const place::Placement& placement)
    : steps_(program.steps.size(), std::vector<low::TileCycles>(1)) {
  parallel_for(std::ssize(steps_), [&](std::int64_t step) {
    const auto* compute = std::get_if<low::Compute>(&program.steps[step].work);
    if (!compute) return;
    const KernelCall any = with_addresses(compute->calls[0], program, placement);
    const bool moves =
        any.kernel != Kernel::kCopy &&
        std::ranges::any_of(any.operands, [](const Operand& o) { return o.step != 0; });
    const int iterations = moves ? loop_around(program.loops, step).count : 1;
    steps_[step].assign(iterations, low::TileCycles(program.target.tiles));
    for (const low::Call& entry : compute->calls) {
      const KernelCall call = with_addresses(entry, program, placement);
      for (int i = 0; i < iterations; ++i)
        steps_[step][i][index_of(entry.tile)] +=
            static_cast<std::int32_t>(price(in_iteration(call, i), program.target.machine).cycles);
    }
  });
}

}  // namespace tw::ipu::exchange
