#include "targets/ipu21/calibrate/weight_scales.h"

#include <algorithm>

#include "support/f143.h"
#include "targets/ipu21/calibrate/rounding.h"

namespace tw::ipu::calibrate {
namespace {

/// A value of a graph in each of its layers. Empty unless it is constant.
std::vector<Tensor> layers_of(const graph::Graph& outer, const graph::Node* loop,
                              graph::ValueId id) {
  const auto* repeat = loop != nullptr ? loop->as<graph::Repeat>() : nullptr;
  const graph::Graph& own = repeat != nullptr ? *repeat->body : outer;
  if (const auto& constant = own.values[id].constant) return {*constant};
  std::vector<Tensor> layers;
  const auto input = static_cast<int>(std::ranges::find(own.inputs, id) - own.inputs.begin());
  if (repeat == nullptr || input < repeat->carried + repeat->invariants ||
      input == std::ssize(own.inputs))
    return layers;
  for (int layer = 0; layer < repeat->count; ++layer)
    layers.push_back(outer.values[loop->inputs[repeat->operand(input, layer)]].constant.value());
  return layers;
}

}  // namespace

mid::Calibration scale_weights(const graph::Graph& graph, const mid::Choices& pinned) {
  const mid::OperatorNames names = mid::operator_names(graph);
  mid::Calibration calibration;
  const auto add = [&](const graph::Node& node, const graph::Node* loop) {
    const auto pin = pinned.find({names.at(&node), Aspect::kPrecision});
    if (!node.as<graph::MatMul>() ||
        (pin != pinned.end() && pin->second == mid::Answer(DType::kF16)))
      return;
    for (const Tensor& layer : layers_of(graph, loop, node.inputs[1])) {
      const int scale = f143::scale_for(range_of(layer.cast(DType::kF32)).largest);
      calibration[names.at(&node)].right.push_back(
          static_cast<std::int8_t>(std::clamp(scale, f143::kLowestScale, f143::kHighestScale)));
    }
  };
  for (const graph::Node& node : graph.nodes) {
    add(node, nullptr);
    if (const auto* repeat = node.as<graph::Repeat>()) {
      for (const graph::Node& inner : repeat->body->nodes) add(inner, &node);
    }
  }
  return calibration;
}

}  // namespace tw::ipu::calibrate
