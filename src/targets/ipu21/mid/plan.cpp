// Plans a whole model: its inputs, its outputs and, for a decoder, both of its programs.

#include <algorithm>
#include <cmath>

#include "support/json.h"
#include "targets/ipu21/mid/mid.h"
#include "targets/ipu21/mid/scope.h"

namespace tw::ipu::mid {
namespace {

/// The value from which the host reads `source`.
ValueId plan_output(Planner& planner, const Source& source) {
  const Layout* current = planner.current_layout(source);
  return planner.place(source, current && current->replicas == 1
                                   ? Layout(*current)
                                   : planner.spread(as_rows(source.shape)));
}

std::int64_t convolutions_in(const Graph& graph) {
  std::int64_t count = 0;
  for (const Node& node : graph.nodes) {
    if (const auto* repeat = node.as<graph::Repeat>())
      count += repeat->count * convolutions_in(*repeat->body);
    if (node.as<graph::Conv>()) ++count;
  }
  return count;
}

/// A link carries rows, and does not rearrange them. `received` values are overwritten meanwhile.
ValueId plan_sending(Planner& planner, const Source& source, std::span<const ValueId> received) {
  const Layout* current = planner.current_layout(source);
  const auto* stored = source.view ? std::get_if<ValueId>(&source.view->step) : nullptr;
  if (stored != nullptr && current->replicas == 1 && current->order == Order::kRows &&
      std::ranges::count(received, *stored) == 0)
    return *stored;
  const ValueId copy = planner.add_value(planner.spread(as_rows(source.shape)), source.dtype);
  planner.convert(source, copy);
  return copy;
}

/// A prompt's program has no outputs for the host.
LinkEnds plan_graph(Planner& planner, const Graph& graph, LinkCounts links, bool is_prompt) {
  const OperatorNames names = operator_names(graph);
  Scope scope(planner, names, graph, nullptr);
  const auto value_of = [&](GraphId id) {
    return std::get<ValueId>(planner.view(scope.source(id))->step);
  };
  LinkEnds ends;
  for (const GraphId id : graph.inputs) {
    scope.bind(id, {graph.type(id).shape, scope.dtype_of(id), nullptr,
                    std::make_shared<Unplaced>(Unplaced{graph.values[id].name})});
    if (ends.received.size() < links.received) ends.received.push_back(value_of(id));
  }
  scope.plan_nodes();
  Program& program = planner.program();
  for (const auto& [name, id] : graph.outputs) {
    if (ends.sent.size() < links.sent) {
      planner.start_operator({name, "link"}, valid_utf8(name), 1);
      ends.sent.push_back(
          plan_sending(planner, scope.source(id, scope.dtype_of(id)), ends.received));
    } else if (!is_prompt) {
      planner.start_operator({name, "output"}, valid_utf8(name) + " (output)", 1);
      program.outputs.push_back(plan_output(planner, scope.source(id)));
    }
  }
  for (const GraphId id : graph.inputs) program.inputs.push_back(value_of(id));
  return ends;
}

}  // namespace

bool writes_cache(const Node& node) {
  const auto* repeat = node.as<graph::Repeat>();
  return repeat != nullptr ? std::ranges::any_of(repeat->body->nodes, writes_cache)
                           : node.as<graph::CachedAttention>() != nullptr;
}

bool supports(const graph::Op& op) {
  constexpr std::size_t kMostAxes = 2;
  if (const auto* conv = std::get_if<graph::Conv>(&op))
    return conv->window.kernel.size() <= kMostAxes;
  if (const auto* pool = std::get_if<graph::Pool>(&op))
    return pool->window.kernel.size() <= kMostAxes;
  if (const auto* rotary = std::get_if<graph::Rotary>(&op)) return !rotary->interleaved;
  if (const auto* attention = std::get_if<graph::Attention>(&op)) {
    return std::isnormal(attention->scale) &&
           key_of(op) == key_of(graph::Attention{attention->scale, attention->guarded});
  }
  if (const auto* cached = std::get_if<graph::CachedAttention>(&op)) return !cached->has_sinks;
  return role_of(op) != graph::Role::kLayer ||
         graph::is_one_of<graph::MatMul, graph::Softmax, graph::Norm>(op);
}

bool has_wide_operands(const Graph& graph, const Node& product) {
  const auto is_wide = [&](GraphId id) { return graph.values[id].wide; };
  return is_wide(product.outputs[0]) &&
         (product.as<graph::Attention>() || std::ranges::any_of(product.inputs, is_wide));
}

Program plan(const Graph& graph, const Target& target, const Options& options) {
  const Decoding* decoding = options.decoding;
  const std::int64_t kept =
      kept_bytes(graph, options.precision, decoding != nullptr ? decoding->cache : CacheSize());
  Planner planner(target, options, kept / target.tiles, convolutions_in(graph));
  Program& program = planner.program();
  program.links = plan_graph(planner, graph, options.links, false);
  if (decoding != nullptr) {
    planner.start_operator({"next token", "ArgMax"}, "next token", 1);
    if (!program.outputs.empty())
      program.outputs.push_back(plan_argmax(planner, program.outputs[0]));
    planner.start_prompt();
    program.prompt.value().links = plan_graph(planner, decoding->prompt, decoding->links, true);
  }
  return std::move(planner).finish();
}

}  // namespace tw::ipu::mid
