// Walks back from softmax(...) v to the product of q and k, collecting scales and masks.

#include <cmath>

#include "graph/types.h"
#include "passes/patterns.h"

namespace tw::passes {
namespace {

using enum Function;

/// where(keep, scale * q k, 0) + mask
struct Scores {
  ValueId q;
  ValueId k;
  double scale = 1;
  std::optional<ValueId> mask = {};
  std::optional<ValueId> keep = {};
};

/// Looks through the casts that exporters put around Softmax. Narrowing a probability changes
/// little, but a large score could be rounded by more than 1.
ValueId without_casts(const Builder& b, ValueId value, bool only_widening) {
  for (;;) {
    const auto in = operands_of<graph::Cast>(b, value);
    if (in.empty() || !is_float(b.dtype(in[0])) || !is_float(b.dtype(value)) ||
        (only_widening && size_of(b.dtype(in[0])) > size_of(b.dtype(value))))
      return value;
    value = in[0];
  }
}

/// p, if `value` is where(is_nan(p), 0, p).
std::optional<ValueId> without_guard(const Builder& b, ValueId value) {
  const auto in = operands_of(b, value, kWhere);
  if (in.empty() || operands_of(b, in[0], kIsNaN) != std::vector{in[2]} ||
      uniform_value(b, in[1]) != 0.0 || !b.same_type(in[2], value))
    return {};
  return in[2];
}

ValueId without_scales(const Builder& b, ValueId value, double& scale) {
  while (const auto scaled = as_scaled(b, value)) {
    scale *= scaled->factor;
    value = scaled->value;
  }
  return value;
}

/// Masks built on the way to a failed match stay unused, and the builder drops them.
std::optional<Scores> as_scores(Builder& b, ValueId value, int masks_left) {
  double scale = 1;
  const auto product = operands_of<graph::MatMul>(b, without_scales(b, value, scale));
  if (!product.empty()) {
    const ValueId q = without_scales(b, product[0], scale);
    const ValueId k = without_scales(b, product[1], scale);
    return Scores{q, k, scale};
  }
  if (masks_left == 0) return {};
  const auto before_mask = [&](ValueId inner) {
    return b.same_type(inner, value) ? as_scores(b, inner, masks_left - 1) : std::nullopt;
  };
  for (const auto& [inner, mask] : either_order(b, value, kAdd)) {
    auto scores = before_mask(inner);
    if (!scores) continue;
    if (uniform_value(b, mask) != 0.0)
      scores->mask = scores->mask ? b.apply(kAdd, {*scores->mask, mask}) : mask;
    return scores;
  }
  auto choice = operands_of(b, value, kWhere);
  for (std::size_t kept = 1; kept < choice.size(); ++kept) {
    auto scores =
        b.graph().is_constant(choice[3 - kept]) ? before_mask(choice[kept]) : std::nullopt;
    if (!scores) continue;
    const ValueId keep = kept == 1 ? choice[0] : b.apply(kNot, {choice[0]});
    choice[kept] = scores->mask ? *scores->mask : b.scalar(0, value);
    scores->mask = b.apply(kWhere, choice);
    scores->keep = scores->keep ? b.apply(kAnd, {*scores->keep, keep}) : keep;
    return scores;
  }
  return {};
}

}  // namespace

std::optional<ValueId> recognize_attention(Builder& b, ValueId value) {
  const auto product = operands_of<graph::MatMul>(b, value);
  if (product.empty()) return {};
  const ValueId weights = without_casts(b, product[0], false);
  const auto unguarded = without_guard(b, weights);
  const auto softmax =
      operands_of<graph::Softmax>(b, without_casts(b, unguarded.value_or(weights), false));
  if (softmax.empty()) return {};
  constexpr int kMostMasks = 3;
  const auto scores = as_scores(b, without_casts(b, softmax[0], true), kMostMasks);
  if (!scores || b.dtype(scores->q) != b.dtype(value)) return {};
  const auto scale = static_cast<float>(scores->scale);
  if (!std::isnormal(scale)) return {};
  std::vector<ValueId> operands{scores->q, scores->k, product[1]};
  if (scores->mask) operands.push_back(*scores->mask);
  if (scores->keep) operands.push_back(*scores->keep);
  return b.add(graph::Attention{scale, unguarded.has_value()}, operands);
}

}  // namespace tw::passes
