#include "outer/stand_ins.h"

#include <algorithm>

#include "support/error.h"

namespace tw::outer {
namespace {

constexpr int kMostPiecesTried = 256;

Tensor constant_or_zeros(const graph::Graph& graph, graph::ValueId id) {
  const graph::Value& value = graph.values[id];
  return value.constant ? value.constant->cast(value.type.dtype) : Tensor(value.type);
}

NamedTensors stand_ins_for(const onnx::Model& piece, const NamedTensors& inputs) {
  graph::InputTypes types;
  graph::Decisions decisions;
  for (const auto& [name, tensor] : inputs) {
    types[name] = tensor.type();
    if (tensor.count() <= kMaxRank) decisions[name] = tensor;  // It may decide a shape.
  }
  graph::Graph graph = piece.import(types, {}, &decisions);
  for (; is_undecided(graph); graph = piece.import(types, {}, &decisions)) {
    const graph::Output& question = graph.outputs[0];
    graph::decide(decisions, question.name, constant_or_zeros(graph, question.value));
  }
  NamedTensors outputs;
  for (const graph::Output& output : graph.outputs)
    outputs[output.name] = constant_or_zeros(graph, output.value);
  return outputs;
}

}  // namespace

Target stand_in_target() {
  return {[tried = 0](const onnx::Model& piece, const NamedTensors& inputs) mutable {
    require(++tried <= kMostPiecesTried, "the body has too many pieces to try");
    return stand_ins_for(piece, inputs);
  }};
}

Value with_empty_axes_as(std::int64_t size, const Value& value) {
  const auto* tensor = std::get_if<Tensor>(&value);
  if (tensor == nullptr || tensor->count() > 0) return value;
  TensorType type = tensor->type();
  std::ranges::replace(type.shape, 0, size);
  return Tensor(type);
}

ResultTypes types_of(const Values& results) {
  ResultTypes types;
  for (const Value& result : results) {
    const auto* tensor = std::get_if<Tensor>(&result);
    types.push_back(tensor != nullptr ? std::optional(tensor->type()) : std::nullopt);
  }
  return types;
}

std::optional<ResultTypes> common_types(ResultTypes first, const ResultTypes& second) {
  for (std::size_t i = 0; i < first.size(); ++i) {
    if (!first[i] || !second[i]) continue;
    if (first[i]->rank() != second[i]->rank()) return {};
    for (int axis = 0; axis < first[i]->rank(); ++axis) {
      if (first[i]->shape[axis] != second[i]->shape[axis]) first[i]->shape[axis] = 0;
    }
  }
  return first;
}

}  // namespace tw::outer
