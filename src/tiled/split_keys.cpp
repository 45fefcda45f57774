#include "tiled/split_keys.h"

#include <algorithm>

namespace tw::tiled {

Program split_keys(Program program, std::int64_t wanted_tasks) {
  program.tasks.clear();
  const auto is_too_coarse = [&](const Operator& op) {
    const auto* paged = std::get_if<PagedAttention>(&op.whole.work);
    return paged != nullptr && !paged->first_part &&
           op.whole.out.extent(0) * op.whole.out.extent(1) < wanted_tasks;
  };
  if (std::ranges::none_of(program.operators, is_too_coarse)) return program;
  IdVector<OperatorId, Operator> operators;
  IdVector<OperatorId, OperatorId> renumbered;
  for (const OperatorId id : program.operators.ids()) {
    Operator& op = program.operators[id];
    if (is_too_coarse(op)) {
      const View& out = op.whole.out;
      const Shape shape{out.extent(0), out.extent(1), PagedAttention::kParts,
                        out.extent(2) * (out.extent(3) + 2)};
      const View parts{program.buffers.add({.count = element_count(shape)}), dense(shape)};
      std::get<PagedAttention>(op.whole.work).first_part = 0;
      operators.add({{std::exchange(op.whole.work, MergeParts{parts}), parts}, op.origin});
    }
    renumbered.add(operators.add(std::move(op)));
  }
  program.operators = std::move(operators);
  for (Program::Named& named : program.tensors) named.after = renumbered[named.after];
  return program;
}

}  // namespace tw::tiled
