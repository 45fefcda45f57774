#include <algorithm>

#include "passes/find_layers.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace tw::passes {
namespace {

using graph::Repeat;

/// Exporters compute masks where the first layer needs them, which makes that layer look unlike
/// the others. This moves everything that no matrix product or normalisation feeds to the front.
Graph hoist_preamble(Graph graph) {
  IdVector<ValueId, bool> late(graph.values.size());
  for (const Node& node : graph.nodes) {
    const bool is_late =
        (role_of(node.op) == graph::Role::kLayer && !node.as<graph::Softmax>()) ||
        std::ranges::any_of(node.inputs, [&](ValueId id) -> bool { return late[id]; });
    for (const ValueId id : node.outputs) late[id] = is_late;
  }
  std::stable_partition(graph.nodes.begin(), graph.nodes.end(),
                        [&](const Node& node) { return !late[node.outputs[0]]; });
  return graph;
}

/// Builds the Repeat node for some layers, over the ids of the unrolled graph.
class Roller {
 public:
  Roller(const Graph& graph, const Layers& layers) : graph_(graph), layers_(layers) {}

  Node roll() {
    for (const auto& carried : layers_.carried) add_input(carried_, {carried.initial});
    for (int offset = 0; offset < layers_.period; ++offset) add_node(offset);

    std::vector<int> results;
    for (const auto& carried : layers_.carried) results.push_back(carried.producer);
    for (const int offset : layers_.escaping) {
      if (std::ranges::count(results, offset) == 0) results.push_back(offset);
    }
    Node loop{{}, {}, {}, node(0, 0).origin};
    for (const int offset : results) {
      body_.outputs.push_back({{}, body_.nodes[offset].outputs[0]});
      loop.outputs.push_back(node(layers_.count - 1, offset).outputs[0]);
    }
    for (const Inputs* group : {&carried_, &invariants_, &weights_}) {
      body_.inputs.insert(body_.inputs.end(), group->inside.begin(), group->inside.end());
      loop.inputs.insert(loop.inputs.end(), group->operands.begin(), group->operands.end());
    }
    loop.op = Repeat{std::make_shared<const Graph>(std::move(body_)), layers_.count,
                     static_cast<int>(carried_.inside.size()),
                     static_cast<int>(invariants_.inside.size()), std::move(names_)};
    return loop;
  }

 private:
  struct Inputs {
    std::vector<ValueId> inside;
    std::vector<ValueId> operands;
  };

  const Node& node(int layer, int offset) const {
    return graph_.nodes[layers_.node(layer, offset)];
  }

  /// `sources` has the value in each layer, or one for them all.
  ValueId add_value(const std::vector<ValueId>& sources, bool keep_constant) {
    for (int layer = 0; layer < layers_.count; ++layer) {
      names_[layer].add(graph_.values[sources[layer % sources.size()]].name);
    }
    graph::Value value = graph_.values[sources[0]];
    if (!keep_constant) value.constant.reset();
    value.wide = std::ranges::any_of(sources, [&](ValueId id) { return graph_.values[id].wide; });
    return body_.values.add(std::move(value));
  }

  ValueId add_input(Inputs& group, const std::vector<ValueId>& sources) {
    group.operands.insert(group.operands.end(), sources.begin(), sources.end());
    return group.inside.emplace_back(add_value(sources, false));
  }

  ValueId operand(int offset, int slot) {
    if (const auto use = layers_.carried_uses.find({offset, slot});
        use != layers_.carried_uses.end()) {
      return carried_.inside[use->second];
    }
    std::vector<ValueId> sources(layers_.count);
    for (int layer = 0; layer < layers_.count; ++layer)
      sources[layer] = node(layer, offset).inputs[slot];
    if (const auto found = inside_.find(sources); found != inside_.end()) return found->second;
    const auto& constant = graph_.values[sources[0]].constant;
    if (!constant) return inside_[sources] = add_input(invariants_, {sources[0]});
    const bool shared = std::ranges::all_of(
        sources, [&](ValueId id) { return graph_.values[id].constant == constant; });
    return inside_[sources] = shared ? add_value(sources, true) : add_input(weights_, sources);
  }

  void add_node(int offset) {
    Node copy = node(0, offset);
    for (int slot = 0; slot < std::ssize(copy.inputs); ++slot)
      copy.inputs[slot] = operand(offset, slot);
    std::vector<ValueId> results(layers_.count);
    for (int layer = 0; layer < layers_.count; ++layer)
      results[layer] = node(layer, offset).outputs[0];
    copy.outputs = {inside_[results] = add_value(results, false)};
    body_.nodes.push_back(std::move(copy));
  }

  const Graph& graph_;
  const Layers& layers_;
  Graph body_;
  Inputs carried_, invariants_, weights_;
  std::vector<IdVector<ValueId, std::string>> names_{static_cast<std::size_t>(layers_.count)};
  std::map<std::vector<ValueId>, ValueId> inside_;  // By what it stands for in each layer.
};

void inline_repeat(Rewriter& outer, const Node& loop, const Repeat& repeat) {
  const Graph& body = *repeat.body;
  Builder& b = outer.builder();
  const std::vector<ValueId> operands = outer.lookup(loop.inputs);
  std::vector<ValueId> results = operands;
  for (int iteration = 0; iteration < repeat.count; ++iteration) {
    IdVector<ValueId, ValueId> copies(body.values.size());
    for (const ValueId id : body.values.ids()) {
      if (body.is_constant(id))
        copies[id] = b.constant_of(body.type(id).dtype, *body.values[id].constant,
                                   repeat.names[iteration][id]);
    }
    for (int input = 0; input < std::ssize(body.inputs); ++input) {
      copies[body.inputs[input]] =
          input < repeat.carried ? results[input] : operands[repeat.operand(input, iteration)];
    }
    for (Node node : body.nodes) {
      for (ValueId& id : node.inputs) id = copies[id];
      b.set_origin(node.origin);
      copies[node.outputs[0]] = b.add_node(node.op, node.inputs)[0];
      b.suggest_name(copies[node.outputs[0]], repeat.names[iteration][node.outputs[0]]);
    }
    results.clear();
    for (const graph::Output& output : body.outputs) results.push_back(copies[output.value]);
  }
  for (std::size_t i = 0; i < results.size(); ++i) outer.bind(loop.outputs[i], results[i]);
}

Graph roll_in_order(Graph rolled) {
  while (const auto layers = find_layers(rolled)) {
    Rewriter rewriter(rolled);
    rewriter.copy_inputs();
    for (int i = 0; i < layers->start; ++i) rewriter.copy(rolled.nodes[i]);
    rewriter.copy(Roller(rolled, *layers).roll());
    for (int i = layers->end(); i < std::ssize(rolled.nodes); ++i) rewriter.copy(rolled.nodes[i]);
    rolled = std::move(rewriter).finish();
  }
  return rolled;
}

std::size_t nodes_with_bodies(const Graph& graph) {
  std::size_t count = 0;
  for (const Node& node : graph.nodes)
    count += node.as<Repeat>() ? node.as<Repeat>()->body->nodes.size() : 1;
  return count;
}

}  // namespace

Graph roll_layers(const Graph& graph) {
  // Hoisting can also tear off the start of a first layer, so both orders are tried.
  return std::ranges::min(roll_in_order(hoist_preamble(graph)), roll_in_order(graph), {},
                          nodes_with_bodies);
}

Graph unroll_layers(const Graph& graph) {
  Rewriter rewriter(graph);
  rewriter.copy_inputs();
  for (const Node& node : graph.nodes) {
    if (const auto* repeat = node.as<Repeat>()) {
      inline_repeat(rewriter, node, *repeat);
    } else {
      rewriter.copy(node);
    }
  }
  return std::move(rewriter).finish();
}

}  // namespace tw::passes
