#include "targets/cpu/evaluate.h"

#include <algorithm>

#include "graph/builder.h"
#include "reference/interpreter.h"
#include "support/parallel.h"
#include "targets/cpu/bound_program.h"
#include "tiled/lower.h"

namespace tw::cpu {

Tensor evaluate(const graph::Op& op, std::span<const Tensor> operands) {
  const auto suits = [](const Tensor& x) {
    return x.count() > 0 &&
           (x.dtype() == DType::kF32 || is_half(x.dtype()) || x.dtype() == DType::kBool);
  };
  if (only_moves(op) || std::holds_alternative<graph::Cast>(op) || !tiled::supports(op) ||
      operands.empty() || !std::ranges::all_of(operands, suits))
    return reference::evaluate(op, operands);

  graph::Builder builder;
  std::vector<Tensor> inputs;
  std::vector<graph::ValueId> ids;
  for (const Tensor& x : operands) {
    inputs.push_back(is_half(x.dtype()) ? x.cast(DType::kF32) : x);
    ids.push_back(builder.input({}, inputs.back().type()));
  }
  builder.output("result", builder.add(op, ids));
  Weights weights({});
  Workspace workspace;
  return BoundProgram(tiled::lower(std::move(builder).finish(), inputs.size(), weights.source()),
                      weights, thread_count())
      .run_in_order(workspace, inputs, {})
      .at("result");
}

}  // namespace tw::cpu
