#include "tiled/split_keys.h"

#include <algorithm>

namespace tw::tiled {

Program split_keys(Program program, const std::function<std::int64_t(std::int64_t)>& count_parts,
                   std::int64_t run) {
  program.tasks.clear();
  const auto parts_of = [&](const Operator& op) -> std::int64_t {
    const auto* paged = std::get_if<PagedAttention>(&op.whole.work);
    if (paged == nullptr || paged->parts) return 1;
    return count_parts(op.whole.out.extent(0) * op.whole.out.extent(1));
  };
  if (std::ranges::all_of(program.operators, [&](const Operator& op) { return parts_of(op) == 1; }))
    return program;
  IdVector<OperatorId, Operator> operators;
  IdVector<OperatorId, OperatorId> renumbered;
  for (const OperatorId id : program.operators.ids()) {
    Operator& op = program.operators[id];
    if (const std::int64_t count = parts_of(op); count > 1) {
      const View& out = op.whole.out;
      const Shape shape{out.extent(0), out.extent(1), count, out.extent(2) * (out.extent(3) + 2)};
      const View parts{program.buffers.add({.count = element_count(shape)}), dense(shape)};
      auto& paged = std::get<PagedAttention>(op.whole.work);
      paged.parts = {count, run};
      MergeParts merge{parts, std::exchange(paged.sinks, {})};
      operators.add({{std::exchange(op.whole.work, std::move(merge)), parts}, op.origin});
    }
    renumbered.add(operators.add(std::move(op)));
  }
  program.operators = std::move(operators);
  for (Program::Named& named : program.tensors) named.after = renumbered[named.after];
  return program;
}

}  // namespace tw::tiled
