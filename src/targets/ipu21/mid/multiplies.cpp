#include "targets/ipu21/mid/multiplies.h"

namespace tw::ipu::mid {

double multiplies_of(const graph::Op& op, const Shape& left, const Shape& right,
                     const Shape& result) {
  const std::int64_t depth =
      std::holds_alternative<graph::Conv>(op) ? element_count(right) / right[0] : left.back();
  return static_cast<double>(element_count(result) * depth);
}

double multiplies_in(const graph::Graph& graph, const CacheSize& cache) {
  double total = 0;
  for (const graph::Node& node : graph.nodes) {
    const auto shape = [&](int i) -> const Shape& { return graph.type(node.inputs[i]).shape; };
    const Shape& result = graph.type(node.outputs[0]).shape;
    if (node.as<graph::MatMul>() || node.as<graph::Conv>())
      total += multiplies_of(node.op, shape(0), shape(1), result);
    if (!node.as<graph::Attention>() && !node.as<graph::CachedAttention>()) continue;
    const std::int64_t keys =
        node.as<graph::Attention>() ? shape(graph::Attention::kKey).back() : cache.capacity;
    const std::int64_t queries = element_count(result) / result.back();
    total +=
        static_cast<double>(queries * keys) * static_cast<double>(shape(0).back() + result.back());
  }
  return total;
}

}  // namespace tw::ipu::mid
