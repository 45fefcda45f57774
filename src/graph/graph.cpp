#include "graph/graph.h"

#include <fmt/format.h>
#include <fmt/ostream.h>

#include "graph/types.h"
#include "support/error.h"

namespace tw::graph {
namespace {

std::string operand_text(const Graph& graph, ValueId id) {
  const Value& value = graph.values[id];
  if (!value.constant) return fmt::format("%{}", index_of(id));
  if (value.type.count() == 1) return fmt::format("{:g}", value.constant->to<double>()[0]);
  return fmt::format("{}:{}", value.name.empty() ? "constant" : value.name,
                     tw::to_string(value.type));
}

std::string type_text(const Value& value) {
  return tw::to_string(value.type) + (value.wide ? " wide" : "");
}

void print_indented(std::ostream& out, const Graph& graph, const std::string& indent) {
  for (const ValueId id : graph.inputs) {
    fmt::print(out, "{}%{} = input '{}' : {}\n", indent, index_of(id), graph.values[id].name,
               type_text(graph.values[id]));
  }
  for (const Node& node : graph.nodes) {
    const auto* repeat = node.as<Repeat>();
    std::vector<std::string> results;
    std::vector<std::string> operands;
    for (const ValueId id : node.outputs) results.push_back(operand_text(graph, id));
    for (const ValueId id : node.inputs) operands.push_back(operand_text(graph, id));
    if (repeat) operands.resize(repeat->carried + repeat->invariants);
    fmt::print(out, "{}{} = {}({}) : {}  # {}\n", indent, fmt::join(results, ", "),
               to_string(node.op), fmt::join(operands, ", "),
               type_text(graph.values[node.outputs[0]]), node.origin.name);
    if (repeat) print_indented(out, *repeat->body, indent + "  ");
  }
  for (const Output& output : graph.outputs) {
    fmt::print(out, "{}output '{}' = {}\n", indent, output.name, operand_text(graph, output.value));
  }
}

}  // namespace

IdVector<ValueId, int> use_counts(const Graph& graph) {
  IdVector<ValueId, int> counts(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) ++counts[input];
  }
  for (const Output& output : graph.outputs) ++counts[output.value];
  return counts;
}

void drop_unused_inputs(Graph& graph) {
  const IdVector<ValueId, int> uses = use_counts(graph);
  std::erase_if(graph.inputs, [&](ValueId id) { return uses[id] == 0; });
}

std::string to_string(const Origin& origin) {
  return fmt::format("node '{}' ({})", origin.name, origin.op_type);
}

std::string list_by_operator(const std::vector<Origin>& origins) {
  constexpr std::size_t kShown = 8;
  std::map<std::string, std::vector<std::string>> by_type;
  for (const Origin& origin : origins) {
    std::vector<std::string>& names = by_type[origin.op_type];
    std::string name = fmt::format("'{}'", origin.name);
    if (names.empty() || names.back() != name) names.push_back(std::move(name));
  }
  std::string list;
  for (auto& [type, names] : by_type) {
    const std::size_t count = names.size();
    names.resize(std::min(count, kShown));
    list += fmt::format("\n  {}: {}", type, fmt::join(names, ", "));
    if (count > kShown) list += fmt::format(" and {} more", count - kShown);
  }
  return list;
}

void verify(const Graph& graph) {
  IdVector<ValueId, bool> defined(graph.values.size());
  const auto define = [&](ValueId id) {
    invariant(graph.values.contains(id) && !defined[id] && !graph.is_constant(id),
              "%{} is defined twice, or does not exist", index_of(id));
    defined[id] = true;
  };
  const auto use = [&](ValueId id, const std::string& user) {
    invariant(graph.values.contains(id) && (defined[id] || graph.is_constant(id)),
              "{} uses %{} before its definition", user, index_of(id));
  };
  for (const ValueId id : graph.inputs) define(id);
  for (const Node& node : graph.nodes) {
    const std::string where = to_string(node.origin);
    std::vector<TensorType> operands;
    for (const ValueId id : node.inputs) {
      use(id, where);
      operands.push_back(graph.type(id));
    }
    if (const auto* repeat = node.as<Repeat>()) verify(*repeat->body);
    std::vector<TensorType> results;
    for (const ValueId id : node.outputs) {
      define(id);
      results.push_back(graph.type(id));
    }
    try {
      invariant(results == result_types(node.op, operands), "{} has the wrong result type", where);
    } catch (const Error& error) {
      invariant(false, "{}: {}", where, error.what());
    }
  }
  for (const Output& output : graph.outputs) use(output.value, "output '" + output.name + "'");
}

void print(std::ostream& out, const Graph& graph) { print_indented(out, graph, ""); }

}  // namespace tw::graph
