#include "graph/builder.h"

#include <algorithm>
#include <numeric>

#include "graph/types.h"
#include "support/error.h"

namespace tw::graph {

void Builder::suggest_name(ValueId id, const std::string& name) {
  if (graph_.values[id].name.empty()) graph_.values[id].name = name;
}

ValueId Builder::add_value(Value value, int producer) {
  producers_.add(producer);
  return graph_.values.add(std::move(value));
}

ValueId Builder::input(std::string name, TensorType type) {
  element_count(type.shape);  // Refuses an input past the size limit.
  return graph_.inputs.emplace_back(add_value({std::move(name), std::move(type), {}}, -1));
}

ValueId Builder::constant(Tensor tensor, std::string name) {
  TensorType type = tensor.type();
  return add_value({std::move(name), std::move(type), std::move(tensor)}, -1);
}

ValueId Builder::constant_of(DType dtype, const Tensor& tensor, std::string name) {
  const bool stays_wide = dtype == DType::kF16 && tensor.dtype() != dtype;
  return add_value(
      {std::move(name), {dtype, tensor.shape()}, tensor.cast(stays_wide ? DType::kF32 : dtype)},
      -1);
}

ValueId Builder::scalar(double value, ValueId like) {
  return constant_of(dtype(like), Tensor::filled({DType::kF64, {}}, value));
}

void Builder::output(std::string name, ValueId value) {
  graph_.outputs.push_back({std::move(name), value});
}

std::vector<TensorType> Builder::infer(const Op& op, const std::vector<ValueId>& operands) const {
  std::vector<TensorType> types;
  types.reserve(operands.size());
  for (const ValueId id : operands) types.push_back(graph_.type(id));
  return result_types(op, types);
}

/// The result, if empty tensors decide it. Otherwise what is empty is dropped, or made a constant.
std::optional<ValueId> Builder::without_empty_operands(const Op& op, std::vector<ValueId>& operands,
                                                       const TensorType& result) {
  const auto is_empty = [&](ValueId id) { return graph_.type(id).count() == 0; };
  if (result.count() == 0) return constant(Tensor(result));
  if (std::holds_alternative<Concat>(op)) {
    std::erase_if(operands, is_empty);
    return operands.size() == 1 ? std::optional(operands[0]) : std::nullopt;
  }
  if (std::ranges::none_of(operands, is_empty)) return {};
  require(!std::holds_alternative<Gather>(op), "every index is out of range for an empty axis");
  for (ValueId& id : operands) {
    if (is_empty(id)) id = constant(Tensor(type(id)));
  }
  return {};
}

ValueId Builder::add(const Op& op, std::vector<ValueId> operands) {
  const TensorType result = infer(op, operands)[0];
  if (const auto found = without_empty_operands(op, operands, result)) return *found;
  const auto* strided = std::get_if<Strided>(&op);
  if (strided && is_identity(*strided, graph_.type(operands[0]).count())) {
    return reshape(operands[0], result.shape);
  }
  if (std::holds_alternative<Reshape>(op) || std::holds_alternative<Cast>(op)) {
    if (graph_.type(operands[0]) == result) return operands[0];
  }

  if (folder_ &&
      std::ranges::all_of(operands, [&](ValueId id) { return graph_.is_constant(id); })) {
    std::vector<Tensor> tensors;
    tensors.reserve(operands.size());
    for (const ValueId id : operands) tensors.push_back(*graph_.values[id].constant);
    // A rearranged weight keeps its name, so that a memory report can show it.
    return constant_of(result.dtype, folder_(op, tensors), graph_.values[operands[0]].name);
  }
  return add_node(op, std::move(operands))[0];
}

std::vector<ValueId> Builder::add_node(const Op& op, std::vector<ValueId> operands) {
  std::vector<ValueId> results;
  for (TensorType& type : infer(op, operands)) {
    results.push_back(add_value({{}, std::move(type), {}}, static_cast<int>(graph_.nodes.size())));
  }
  graph_.nodes.push_back({op, std::move(operands), results, origin_});
  return results;
}

ValueId Builder::apply(Function function, std::vector<ValueId> operands) {
  return add(Pointwise{function}, std::move(operands));
}

ValueId Builder::reshape(ValueId x, Shape shape) { return add(Reshape{std::move(shape)}, {x}); }

ValueId Builder::transpose(ValueId x, const Shape& permutation) {
  return add(transposed(shape(x), permutation), {x});
}

ValueId Builder::swap_axes(ValueId x, int a, int b) {
  Shape permutation(rank(x));
  std::iota(permutation.begin(), permutation.end(), 0);
  std::swap(permutation[a], permutation[b]);
  return transpose(x, permutation);
}

ValueId Builder::expand(ValueId x, const Shape& shape) {
  return add(broadcast_to(this->shape(x), shape), {x});
}

ValueId Builder::slice(ValueId x, int axis, std::int64_t start, std::int64_t extent,
                       std::int64_t step) {
  return add(sliced(shape(x), axis, start, extent, step), {x});
}

ValueId Builder::matmul(ValueId left, ValueId right) { return add(MatMul{}, {left, right}); }

const Node* Builder::producer(ValueId id) const {
  return producers_[id] < 0 ? nullptr : &graph_.nodes[producers_[id]];
}

Graph Builder::finish() && {
  IdVector<ValueId, bool> live(graph_.values.size());
  for (const ValueId id : graph_.inputs) live[id] = true;
  for (const Output& output : graph_.outputs) live[output.value] = true;
  for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](ValueId id) -> bool { return live[id]; })) continue;
    for (const ValueId id : node->outputs) live[id] = true;
    for (const ValueId id : node->inputs) live[id] = true;
  }

  Graph result;
  IdVector<ValueId, ValueId> renumbered(graph_.values.size());
  for (const ValueId id : graph_.values.ids()) {
    if (live[id]) renumbered[id] = result.values.add(std::move(graph_.values[id]));
  }
  for (const ValueId id : graph_.inputs) result.inputs.push_back(renumbered[id]);
  for (Node& node : graph_.nodes) {
    if (!live[node.outputs[0]]) continue;
    for (ValueId& id : node.inputs) id = renumbered[id];
    for (ValueId& id : node.outputs) id = renumbered[id];
    result.nodes.push_back(std::move(node));
  }
  for (const Output& output : graph_.outputs) {
    result.outputs.push_back({output.name, renumbered[output.value]});
  }
  graph_ = {};  // Frees the constants that folding left behind.
  return result;
}

}  // namespace tw::graph
