#include <algorithm>
#include <map>

#include "graph/type_guard.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace tw::passes {

std::optional<Shape> symbols_at(const Graph& graph, const graph::InputTypes& types) {
  Shape symbols;
  std::vector<std::pair<bool, std::int64_t>> forms;
  std::size_t named = 0;
  for (const ValueId id : graph.inputs) {
    const graph::Value& input = graph.values[id];
    const auto given = types.find(input.name);
    if (given == types.end()) continue;  // A weight.
    ++named;
    const Shape& shape = given->second.shape;
    const graph::Dims dims = input.dims.empty() ? input.type.shape : input.dims;
    if (given->second.dtype != input.type.dtype || shape.size() != dims.size()) return {};
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const auto known = std::ranges::find(forms, dims[axis].form());
      if (dims[axis].is_fixed() || known != forms.end()) {
        const bool fixed = dims[axis].is_fixed();
        if (shape[axis] != (fixed ? dims[axis].example() : symbols[known - forms.begin()]))
          return {};
      } else {
        forms.push_back(dims[axis].form());
        symbols.push_back(shape[axis]);
      }
    }
  }
  if (named != types.size()) return {};
  return symbols;
}

std::optional<Graph> specialize(const Graph& graph, const graph::InputTypes& types,
                                const graph::Folder& folder) {
  const auto symbols = symbols_at(graph, types);
  if (!symbols) return {};
  if (!graph.symbols) return graph;
  const auto values = graph.symbols->evaluate(*symbols);
  return values ? specialize(graph, *values, folder) : std::nullopt;
}

std::optional<Graph> specialize(const Graph& graph, const graph::Symbols::Values& values,
                                const graph::Folder& folder) {
  const auto shape_of = [&](ValueId id) {
    const graph::Value& value = graph.values[id];
    return value.dims.empty() ? value.type.shape : values.of(value.dims);
  };

  Rewriter rewriter(graph, Builder(folder));
  Builder& b = rewriter.builder();
  for (const ValueId id : graph.inputs)
    rewriter.bind(id, b.input(graph.values[id].name, {graph.type(id).dtype, shape_of(id)}));
  const IdVector<ValueId, int> uses = use_counts(graph);
  std::map<ValueId, int> reads_left;  // Of each folded value, for which several old ones may stand.
  for (const Node& node : graph.nodes) {
    b.set_origin(node.origin);
    const std::vector<ValueId> operands = rewriter.lookup(node.inputs);
    const ValueId result = b.add(with_sizes(node.op, node.sizes, values), operands);
    // Operands that no longer suit one another are an Error by now, unless they broadcast anew.
    if (b.graph().type(result).shape != shape_of(node.outputs[0])) return {};
    rewriter.bind(node.outputs[0], result);

    const bool is_new = std::ranges::count(operands, result) == 0;
    if (b.graph().is_constant(result) && (is_new || reads_left.contains(result)))
      reads_left[result] += uses[node.outputs[0]];
    for (const ValueId id : operands) {
      if (reads_left.contains(id) && --reads_left[id] == 0) b.release(id);
    }
  }
  return std::move(rewriter).finish();
}

bool resize(Graph& copy, const Graph& graph, const graph::Symbols::Values& values) {
  constexpr std::int64_t kMostFolded = 1 << 22;
  copy.symbols.reset();
  for (const ValueId id : graph.values.ids()) {
    const graph::Dims& dims = graph.values[id].dims;
    graph::Value& value = copy.values[id];
    value.dims.clear();
    for (std::size_t axis = 0; axis < dims.size(); ++axis)
      value.type.shape[axis] = values.of(dims[axis]);
    if (value.type.count() == 0) return false;
  }
  IdVector<ValueId, bool> needs_inputs(graph.values.size());
  for (const ValueId id : graph.inputs) needs_inputs[id] = true;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    Node& node = copy.nodes[i];
    const ValueId result = node.outputs[0];
    needs_inputs[result] =
        std::ranges::any_of(node.inputs, [&](ValueId id) -> bool { return needs_inputs[id]; });
    if (!needs_inputs[result] && copy.type(result).count() > kMostFolded) return false;
    node.sizes.clear();
    node.op = with_sizes(std::move(node.op), graph.nodes[i].sizes, values);
  }
  return true;
}

}  // namespace tw::passes
