#include <map>
#include <unordered_map>

#include "passes/passes.h"
#include "passes/patterns.h"

namespace tw::passes {
namespace {

/// Weights are large, and a few stretches of each tell nearly all of them apart.
std::size_t hash_of_sample(std::string_view bytes) {
  constexpr std::size_t kStretchBytes = 1024;
  constexpr std::size_t kStretches = 64;
  std::size_t hash = bytes.size();
  for (std::size_t at = 0; at < bytes.size();
       at += std::max(kStretchBytes, bytes.size() / kStretches))
    hash = 31 * hash + std::hash<std::string_view>()(bytes.substr(at, kStretchBytes));
  return hash;
}

/// Gives equal computations one value. Constants count as equal when their contents are.
class ValueNumbering {
 public:
  ValueId first_equal(const Builder& b, ValueId value) {
    const Node* node = b.producer(value);
    if (!node) return value;
    std::vector<std::int64_t> key = key_of(node->op);
    key.push_back(std::ssize(node->sizes));
    for (const graph::Dim& size : node->sizes)
      key.insert(key.end(), {size.form().first, size.form().second});
    for (const ValueId operand : node->inputs) key.push_back(index_of(number(b, operand)));
    return first_.try_emplace(std::move(key), value).first->second;
  }

 private:
  ValueId number(const Builder& b, ValueId value) {
    const auto& constant = b.graph().values[value].constant;
    if (!constant) return value;
    auto& candidates = constants_[hash_of_sample(constant->bytes())];
    for (const ValueId candidate : candidates) {
      if (b.dtype(candidate) == b.dtype(value) && b.graph().values[candidate].constant == constant)
        return candidate;
    }
    return candidates.emplace_back(value);
  }

  std::map<std::vector<std::int64_t>, ValueId> first_;
  std::unordered_map<std::size_t, std::vector<ValueId>> constants_;
};

ValueId simplified(Builder& b, ValueId value) {
  const auto outer = operands_of<graph::Reshape>(b, value);
  const auto inner = outer.empty() ? outer : operands_of<graph::Reshape>(b, outer[0]);
  return inner.empty() ? value : b.reshape(inner[0], b.dims(value));
}

}  // namespace

Graph simplify(const Graph& graph) {
  ValueNumbering numbering;
  return rewrite(graph, [&](Builder& b, ValueId value) {
    return numbering.first_equal(b, simplified(b, value));
  });
}

}  // namespace tw::passes
