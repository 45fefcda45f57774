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

bool writes_cache(const Node& node) {
  const auto* repeat = node.as<graph::Repeat>();
  return repeat != nullptr ? std::ranges::any_of(repeat->body->nodes, writes_cache)
                           : node.as<graph::CachedAttention>() != nullptr;
}

/// Without its outputs, only as far as it writes to a cache.
void plan_graph(Planner& planner, const Graph& graph, bool with_outputs) {
  const OperatorNames names = operator_names(graph);
  Scope scope(planner, names, graph, nullptr);
  for (const GraphId id : graph.inputs) {
    scope.bind(id, {graph.type(id).shape, scope.dtype_of(id), nullptr,
                    std::make_shared<Unplaced>(Unplaced{graph.values[id].name})});
  }
  const auto last = with_outputs
                        ? graph.nodes.rbegin()
                        : std::find_if(graph.nodes.rbegin(), graph.nodes.rend(), writes_cache);
  scope.plan_nodes(graph.nodes.rend() - last);
  Program& program = planner.program();
  for (const graph::Output& output :
       std::span(graph.outputs).first(with_outputs ? graph.outputs.size() : 0)) {
    planner.start_operator({output.name, "output"}, valid_utf8(output.name) + " (output)", 1);
    program.outputs.push_back(plan_output(planner, scope.source(output.value)));
  }
  for (const GraphId id : graph.inputs)
    program.inputs.push_back(std::get<ValueId>(planner.view(scope.source(id))->step));
}

}  // namespace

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
  return role_of(op) != graph::Role::kLayer || std::holds_alternative<graph::MatMul>(op) ||
         std::holds_alternative<graph::Softmax>(op) || std::holds_alternative<graph::Norm>(op) ||
         std::holds_alternative<graph::CachedAttention>(op);
}

bool has_wide_operands(const Graph& graph, const Node& product) {
  const auto is_wide = [&](GraphId id) { return graph.values[id].wide; };
  return is_wide(product.outputs[0]) &&
         (product.as<graph::Attention>() || std::ranges::any_of(product.inputs, is_wide));
}

Program plan(const Graph& graph, const Target& target, const Options& options) {
  const Decoding* decoding = options.decoding;
  const std::int64_t kept =
      weight_bytes(graph, options.precision) +
      (decoding != nullptr ? cache_bytes(graph, options.precision, decoding->cache) : 0);
  Planner planner(target, options, kept / target.tiles, convolutions_in(graph));
  plan_graph(planner, graph, true);
  if (decoding != nullptr) {
    Program& program = planner.program();
    planner.start_operator({"next token", "ArgMax"}, "next token", 1);
    program.outputs.push_back(plan_argmax(planner, program.outputs[0]));
    planner.start_prompt();
    plan_graph(planner, decoding->prompt, false);
  }
  return std::move(planner).finish();
}

}  // namespace tw::ipu::mid
