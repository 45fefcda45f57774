#include "passes/rewriter.h"

#include "reference/interpreter.h"
#include "support/error.h"

namespace tw::passes {

Rewriter::Rewriter(const Graph& old) : Rewriter(old, Builder(reference::evaluate, old.symbols)) {}

Rewriter::Rewriter(const Graph& old, Builder builder)
    : old_(old), builder_(std::move(builder)), renamed_(old.values.size()) {}

ValueId Rewriter::lookup(ValueId old) {
  if (!is_bound(old)) {
    invariant(old_.is_constant(old), "%{} is used before it is rewritten", index_of(old));
    bind(old, builder_.constant_of(old_.type(old).dtype, *old_.values[old].constant));
  }
  return *renamed_[old];
}

std::vector<ValueId> Rewriter::lookup(const std::vector<ValueId>& old) {
  std::vector<ValueId> now;
  now.reserve(old.size());
  for (const ValueId id : old) now.push_back(lookup(id));
  return now;
}

void Rewriter::bind(ValueId old, ValueId now) {
  renamed_[old] = now;
  builder_.suggest_name(now, old_.values[old].name);
  if (old_.values[old].wide) builder_.mark_wide(now);
}

void Rewriter::copy_input(ValueId old) {
  const graph::Value& value = old_.values[old];
  bind(old, builder_.input(value.name, value.type.dtype,
                           value.dims.empty() ? value.type.shape : value.dims));
}

void Rewriter::copy_inputs() {
  for (const ValueId id : old_.inputs) copy_input(id);
}

void Rewriter::copy(const Node& node) {
  builder_.set_origin(node.origin);
  const auto results = builder_.add_node(node.op, lookup(node.inputs), node.sizes);
  for (std::size_t i = 0; i < results.size(); ++i) bind(node.outputs[i], results[i]);
}

Graph Rewriter::finish() && {
  for (const graph::Output& output : old_.outputs)
    builder_.output(output.name, lookup(output.value));
  return std::move(builder_).finish();
}

Graph rewrite(const Graph& graph, const std::function<ValueId(Builder&, ValueId)>& improve) {
  Rewriter rewriter(graph);
  rewriter.copy_inputs();
  for (const Node& node : graph.nodes) {
    rewriter.copy(node);
    if (node.as<graph::Repeat>()) continue;
    rewriter.bind(node.outputs[0], improve(rewriter.builder(), rewriter.lookup(node.outputs[0])));
  }
  return std::move(rewriter).finish();
}

}  // namespace tw::passes
