#include <map>
#include <unordered_map>

#include "passes/passes.h"
#include "passes/patterns.h"

namespace tw::passes {
namespace {

/// Gives equal computations one value. Constants count as equal when their contents are.
class ValueNumbering {
 public:
  ValueId first_equal(const Builder& b, ValueId value) {
    const Node* node = b.producer(value);
    if (!node) return value;
    std::vector<ValueId> operands = node->inputs;
    for (ValueId& operand : operands) operand = number(b, operand);
    const auto [entry, fresh] = readers_.try_emplace(std::move(operands), Readers{value, {}});
    if (fresh) return value;
    auto& [first, by_operator] = entry->second;
    if (by_operator.empty()) by_operator.emplace(to_string(b.producer(first)->op), first);
    return by_operator.emplace(to_string(node->op), value).first->second;
  }

 private:
  /// The results of the nodes with one list of operands. Most lists have one node, whose operator
  /// then need not be spelled out.
  struct Readers {
    ValueId first;
    std::unordered_map<std::string, ValueId> by_operator;
  };

  ValueId number(const Builder& b, ValueId value) {
    const auto& constant = b.graph().values[value].constant;
    if (!constant) return value;
    auto& candidates = constants_[std::hash<std::string_view>()(constant->bytes())];
    for (const ValueId candidate : candidates) {
      if (b.dtype(candidate) == b.dtype(value) && b.graph().values[candidate].constant == constant)
        return candidate;
    }
    return candidates.emplace_back(value);
  }

  std::map<std::vector<ValueId>, Readers> readers_;
  std::unordered_map<std::size_t, std::vector<ValueId>> constants_;
};

ValueId simplified(Builder& b, ValueId value) {
  const auto outer = operands_of<graph::Reshape>(b, value);
  const auto inner = outer.empty() ? outer : operands_of<graph::Reshape>(b, outer[0]);
  return inner.empty() ? value : b.reshape(inner[0], b.shape(value));
}

}  // namespace

Graph simplify(const Graph& graph) {
  ValueNumbering numbering;
  return rewrite(graph, [&](Builder& b, ValueId value) {
    return numbering.first_equal(b, simplified(b, value));
  });
}

}  // namespace tw::passes
