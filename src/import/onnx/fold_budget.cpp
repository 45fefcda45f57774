#include "import/onnx/fold_budget.h"

#include "graph/types.h"
#include "reference/interpreter.h"
#include "support/error.h"
#include "support/memory.h"
#include "support/shown.h"

namespace tw::onnx {

void FoldBudget::spend(const Shape& shape) {
  const std::int64_t count = element_count(shape);
  spent_.elements += count;
  require(spent_.elements <= limits_.elements,
          "with its result of shape {}, the constants computed while loading pass this model's "
          "limit of {} elements",
          shown(shape), limits_.elements);
  require_memory(count * std::int64_t{sizeof(double)}, "the constant");
}

Tensor FoldBudget::fold(const graph::Op& op, std::span<const Tensor> operands) {
  if (std::holds_alternative<graph::Reshape>(op))  // It shares its operand's bytes.
    return reference::evaluate(op, operands);
  std::vector<TensorType> types;
  for (const Tensor& operand : operands)  // Some 16-bit ones may be held in float32.
    types.push_back({is_half(operand.dtype()) ? DType::kF32 : operand.dtype(), operand.shape()});
  const TensorType result = graph::result_types(op, types)[0];
  spend(result.shape);
  if (std::holds_alternative<graph::MatMul>(op))
    spent_.operations += result.count() * types[0].shape.back();
  if (std::holds_alternative<graph::Conv>(op))
    spent_.operations += result.count() * (types[1].count() / types[1].shape[0]);
  if (std::holds_alternative<graph::Attention>(op))
    spent_.operations += (types[0].count() + result.count()) * types[1].shape.back();
  if (const auto* pool = std::get_if<graph::Pool>(&op))
    spent_.operations += result.count() * element_count(pool->window.kernel);
  if (std::holds_alternative<graph::Reduce>(op)) spent_.operations += types[0].count();
  require(spent_.operations <= limits_.operations,
          "the constants computed while loading take more than the limit of {} operations",
          limits_.operations);
  return reference::evaluate(op, operands);
}

}  // namespace tw::onnx
