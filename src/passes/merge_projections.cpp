#include <algorithm>
#include <map>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace tw::passes {
namespace {

/// x W, or x W + b, with constant W and b.
struct Projection {
  const Node* product;
  ValueId result;
  std::optional<ValueId> bias;
};

/// By the value that they read.
std::map<ValueId, std::vector<Projection>> find_projections(const Graph& graph) {
  const auto uses = use_counts(graph);
  IdVector<ValueId, const Node*> user(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.inputs) user[id] = &node;
  }
  std::map<ValueId, std::vector<Projection>> groups;
  for (const Node& node : graph.nodes) {
    if (!node.as<graph::MatMul>()) continue;
    const ValueId weight = node.inputs[1];
    const ValueId product = node.outputs[0];
    // Joining copies the weight, so one that is shared would be stored twice.
    if (!graph.is_constant(weight) || graph.type(weight).rank() != 2 || uses[weight] != 1) continue;
    if (graph.values[product].wide) continue;
    Projection& found = groups[node.inputs[0]].emplace_back(Projection{&node, product, {}});
    const Node* next = uses[product] == 1 ? user[product] : nullptr;
    const auto* add = next ? next->as<graph::Pointwise>() : nullptr;
    if (!add || add->function != Function::kAdd || graph.values[next->outputs[0]].wide) continue;
    const ValueId bias = next->inputs[next->inputs[0] == product ? 1 : 0];
    if (graph.is_constant(bias) && graph.type(bias).shape == Shape{graph.type(weight).shape[1]}) {
      found = {&node, next->outputs[0], bias};
    }
  }
  std::erase_if(groups, [](const auto& entry) { return entry.second.size() < 2; });
  return groups;
}

void merge(Rewriter& rewriter, const std::vector<Projection>& group) {
  Builder& b = rewriter.builder();
  std::vector<ValueId> weights;
  std::vector<ValueId> biases;
  for (const Projection& projection : group) {
    const ValueId weight = weights.emplace_back(rewriter.lookup(projection.product->inputs[1]));
    biases.push_back(projection.bias ? rewriter.lookup(*projection.bias)
                                     : b.expand(b.scalar(0, weight), {b.shape(weight)[1]}));
  }
  b.set_origin(group[0].product->origin);
  const ValueId x = rewriter.lookup(group[0].product->inputs[0]);
  ValueId joined = b.matmul(x, b.add(graph::Concat{1}, weights));
  if (std::ranges::any_of(group, [](const Projection& p) { return p.bias.has_value(); })) {
    joined = b.apply(Function::kAdd, {joined, b.add(graph::Concat{0}, biases)});
  }
  std::int64_t start = 0;
  for (std::size_t i = 0; i < group.size(); ++i) {
    const std::int64_t width = b.shape(weights[i])[1];
    b.set_origin(group[i].product->origin);
    rewriter.bind(group[i].result, b.slice(joined, b.rank(joined) - 1, start, width));
    start += width;
  }
}

}  // namespace

Graph merge_projections(const Graph& graph, const graph::Folder& folder) {
  const auto groups = find_projections(graph);
  Rewriter rewriter(graph, Builder(folder, graph.symbols));
  rewriter.copy_inputs();
  for (const Node& node : graph.nodes) {
    const auto group = groups.find(node.inputs[0]);
    if (group != groups.end() && group->second[0].product == &node) merge(rewriter, group->second);
    if (!rewriter.is_bound(node.outputs[0])) rewriter.copy(node);
  }
  return std::move(rewriter).finish();
}

}  // namespace tw::passes
