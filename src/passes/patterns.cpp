#include "passes/patterns.h"

#include <cmath>

#include "passes/passes.h"

namespace tw::passes {

std::vector<ValueId> operands_of(const Builder& b, ValueId value, Function function) {
  auto operands = operands_of<graph::Pointwise>(b, value);
  if (!operands.empty() && b.producer(value)->as<graph::Pointwise>()->function != function)
    return {};
  return operands;
}

std::vector<std::array<ValueId, 2>> either_order(const Builder& b, ValueId value,
                                                 Function function) {
  const auto in = operands_of(b, value, function);
  if (in.empty()) return {};
  return {{in[0], in[1]}, {in[1], in[0]}};
}

std::optional<double> uniform_value(const Builder& b, ValueId value) {
  const auto& constant = b.graph().values[value].constant;
  if (!constant || constant->count() == 0) return {};
  const std::string_view bytes = constant->bytes();
  const int size = size_of(constant->dtype());
  if (bytes.substr(size) != bytes.substr(0, bytes.size() - size)) return {};
  return read_strided(*constant, {}).to<double>()[0];
}

std::optional<Scaled> as_scaled(const Builder& b, ValueId value) {
  const auto suits = [&](ValueId x, std::optional<double> factor) {
    return factor && std::isnormal(*factor) && b.same_type(x, value);
  };
  for (const auto& [x, c] : either_order(b, value, Function::kMul)) {
    if (const auto factor = uniform_value(b, c); suits(x, factor)) return Scaled{x, *factor};
  }
  if (const auto in = operands_of(b, value, Function::kDiv); !in.empty()) {
    if (const auto divisor = uniform_value(b, in[1]); suits(in[0], divisor))
      return Scaled{in[0], 1 / *divisor};
  }
  return {};
}

Graph recognize(const Graph& graph, const Supports& supports) {
  return rewrite(graph, [&](Builder& b, ValueId value) {
    // A fused operator's constants are float32, which would cost a float64 model its digits.
    if (!is_float(b.dtype(value)) || b.dtype(value) == DType::kF64) return value;
    for (const auto recognizer : {recognize_gelu, recognize_layer_norm, recognize_attention}) {
      const auto found = recognizer(b, value);
      const Node* node = found ? b.producer(*found) : nullptr;
      if (found && b.same_type(*found, value) && (node == nullptr || supports(node->op)))
        return *found;
    }
    return value;
  });
}

}  // namespace tw::passes
