#pragma once

#include <array>
#include <optional>
#include <vector>

#include "passes/rewriter.h"

/// Questions about how a value was computed, and the recognisers built from them.
namespace tw::passes {

/// The operands of the node that made `value`, if its operator is a `Kind`; otherwise empty.
template <class Kind>
std::vector<ValueId> operands_of(const Builder& b, ValueId value) {
  const Node* node = b.producer(value);
  return node && node->as<Kind>() ? node->inputs : std::vector<ValueId>{};
}
std::vector<ValueId> operands_of(const Builder& b, ValueId value, Function function);

/// The operands of a commutative `function` in both orders, or nothing.
std::vector<std::array<ValueId, 2>> either_order(const Builder& b, ValueId value,
                                                 Function function);

/// The value of a constant whose elements are all equal.
std::optional<double> uniform_value(const Builder& b, ValueId value);

struct Scaled {
  ValueId value;
  double factor;
};
/// If `value` is another of its shape multiplied or divided by a number.
std::optional<Scaled> as_scaled(const Builder& b, ValueId value);

/// Each returns an equivalent of `value`, if `value` ends a spelling of its operator.
std::optional<ValueId> recognize_gelu(Builder& b, ValueId value);
std::optional<ValueId> recognize_layer_norm(Builder& b, ValueId value);
std::optional<ValueId> recognize_attention(Builder& b, ValueId value);

}  // namespace tw::passes
