// The normalisation is matched first, with unit gain and no bias. Those two are then absorbed.

#include "passes/patterns.h"

namespace tw::passes {
namespace {

using enum Function;
using graph::Norm;

std::optional<ValueId> mean_of(const Builder& b, ValueId value) {
  const auto in = operands_of<graph::Reduce>(b, value);
  if (in.empty() || b.producer(value)->as<graph::Reduce>()->reduction != Reduction::kMean)
    return {};
  return in[0];
}

bool is_variance(const Builder& b, ValueId value, ValueId centred) {
  const auto square = mean_of(b, value);
  if (!square) return false;
  const auto raised = operands_of(b, *square, kPow);
  return operands_of(b, *square, kMul) == std::vector{centred, centred} ||
         (!raised.empty() && raised[0] == centred && uniform_value(b, raised[1]) == 2.0);
}

/// x and the root, if `value` is x / root or x * (1 / root).
std::vector<ValueId> as_quotient(const Builder& b, ValueId value) {
  for (const auto& [x, factor] : either_order(b, value, kMul)) {
    const auto inverse = operands_of(b, factor, kDiv);
    if (!inverse.empty() && uniform_value(b, inverse[0]) == 1.0) return {x, inverse[1]};
  }
  return operands_of(b, value, kDiv);
}

/// x / sqrt(mean(x * x) + epsilon), where x may have had its mean taken off.
std::optional<ValueId> normalisation(Builder& b, ValueId value) {
  const auto quotient = as_quotient(b, value);
  if (quotient.empty()) return {};
  const auto difference = operands_of(b, quotient[0], kSub);
  const auto root = operands_of(b, quotient[1], kSqrt);
  if (root.empty()) return {};
  const bool centred = !difference.empty() && mean_of(b, difference[1]) == difference[0];
  const ValueId x = centred ? difference[0] : quotient[0];
  for (const auto& [variance, constant] : either_order(b, root[0], kAdd)) {
    const auto epsilon = uniform_value(b, constant);
    if (!epsilon || !is_variance(b, variance, quotient[0])) continue;
    const TensorType row{b.dtype(x), {b.dims(x).back().pinned()}};
    return b.add(Norm{static_cast<float>(*epsilon), centred},
                 {x, b.constant(Tensor::filled(row, 1)), b.constant(Tensor::filled(row, 0))});
  }
  return {};
}

/// Absorbs a multiplication into the gain, or an addition into the bias.
std::optional<ValueId> absorb(Builder& b, ValueId value, Function function) {
  for (const auto& [norm, row] : either_order(b, value, function)) {
    auto in = operands_of<Norm>(b, norm);
    if (in.empty() || !b.graph().is_constant(row) || !b.same_type(row, in[1])) continue;
    if (uniform_value(b, in[2]) != 0.0 || (function == kMul && uniform_value(b, in[1]) != 1.0))
      continue;
    in[function == kMul ? 1 : 2] = row;
    const Norm op = *b.producer(norm)->as<Norm>();
    return b.add(op, in);
  }
  return {};
}

}  // namespace

std::optional<ValueId> recognize_layer_norm(Builder& b, ValueId value) {
  if (const auto found = normalisation(b, value)) return found;
  if (const auto found = absorb(b, value, kMul)) return found;
  return absorb(b, value, kAdd);
}

}  // namespace tw::passes
