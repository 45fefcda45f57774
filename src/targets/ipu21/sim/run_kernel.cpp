#include "targets/ipu21/sim/run_kernel.h"

#include "targets/ipu21/sim/compute.h"
#include "targets/ipu21/sim/tile_memory.h"

namespace tw::ipu::sim {
namespace {

/// Calls `visit(address, bytes)` for each run of an access, joined where the runs touch.
template <class Visit>
void for_each_run(Address address, const Access& access, Visit visit) {
  if (access.pitch == access.bytes) return visit(address, access.rows * access.bytes);
  for (std::int64_t row = 0; row < access.rows; ++row)
    visit(address + row * access.pitch, access.bytes);
}

}  // namespace

void check_placement(const KernelCall& call, const Machine& machine, ElementSet row_elements) {
  for (int i = 0; i < kMostOperands; ++i) {
    if (!call.operands[i].in_memory()) continue;
    const Access access = access_of(call, i);
    const Address address = call.operands[i].address;
    check_tensor_range(address, access.span(), machine, row_elements);
    require(address % access.alignment == 0, "address {:#x} is not aligned to {} bytes", address,
            access.alignment);
  }
  if (call.kernel == Kernel::kInterleavedSum) {
    require(call.operands[1].address >= kInterleavedStart,
            "the partial sums at {:#x} are not in interleaved memory", call.operands[1].address);
  }
  if (call.kernel == Kernel::kDots) {
    require((elements_of(call.operands[1].address, access_of(call, 1).span()) &
             elements_of(call.operands[2].address, access_of(call, 2).span())) == 0,
            "hazard: the operands at {:#x} and {:#x} share a memory element",
            call.operands[1].address, call.operands[2].address);
  }
  if (streams_panels(call.kernel)) {
    const Address result = call.operands[0].address;
    const Address left = call.operands[1].address;
    require(result >= kInterleavedStart, "the result at {:#x} is not in interleaved memory",
            result);
    require((elements_of(result, access_of(call, 0).span()) &
             elements_of(left, access_of(call, 1).span())) == 0,
            "hazard: the result at {:#x} shares a memory element with the left operand at {:#x}",
            result, left);
  }
}

void run_kernel(const KernelCall& call, int scale, Tile tile, Sram& sram, Numerics& numerics) {
  if (call.kernel == Kernel::kCopy) {
    const Operand& to = call.operands[0];
    const Operand& from = call.operands[1];
    for (std::int32_t row = 0; row < call.rows; ++row) {
      sram.copy_local(tile, from.address + row * from.pitch, to.address + row * to.pitch,
                      call.columns);
    }
    return;
  }
  // The chip loads those panels from where they are. Here they fill the gap that was left for them.
  if (has_own_share(call))
    sram.copy_local(tile, call.operands[3].address, call.operands[2].address + call.first,
                    call.operands[3].pitch);
  const auto for_each = [&](bool writes, auto visit) {
    for (int i = 0; i < kMostOperands; ++i) {
      if (!call.operands[i].in_memory()) continue;
      const Access access = access_of(call, i);
      if (access.writes == writes) for_each_run(call.operands[i].address, access, visit);
    }
  };
  for_each(false, [&](Address address, std::int64_t bytes) {
    const auto unwritten = sram.first_unwritten(tile, address, bytes);
    require(!unwritten, "it reads address {:#x}, which nothing has written", unwritten.value_or(0));
  });
  compute(call, scale, tile, sram, numerics);
  for_each(true,
           [&](Address address, std::int64_t bytes) { sram.mark_written(tile, address, bytes); });
}

}  // namespace tw::ipu::sim
