// Walks back from softmax(...) v to the product of q and k, collecting scales and masks.

#include "graph/types.h"
#include "passes/patterns.h"

namespace tw::passes {
namespace {

using enum Function;

/// A score set this low has no weight, so adding the number hides it as well as replacing does.
constexpr double kHiddenScore = -1e4;

struct Scores {
  ValueId q;
  ValueId k;
  double scale = 1;
  std::vector<ValueId> masks = {};
};

/// Looks through casts that only widen or narrow, as exporters put around Softmax.
ValueId without_float_casts(const Builder& b, ValueId value) {
  for (;;) {
    const auto in = operands_of<graph::Cast>(b, value);
    if (in.empty() || !is_float(b.dtype(in[0]))) return value;
    value = in[0];
  }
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
  const auto masked = [&](ValueId inner, ValueId mask) -> std::optional<Scores> {
    auto scores =
        b.type(inner) == b.type(value) ? as_scores(b, inner, masks_left - 1) : std::nullopt;
    if (scores) scores->masks.push_back(mask);
    return scores;
  };
  for (const auto& [inner, mask] : either_order(b, value, kAdd)) {
    if (auto scores = masked(inner, mask)) return scores;
  }
  const auto choice = operands_of(b, value, kWhere);
  for (std::size_t kept = 1; kept < choice.size(); ++kept) {
    if (uniform_value(b, choice[3 - kept]).value_or(0) > kHiddenScore) continue;
    auto mask = choice;
    mask[kept] = b.scalar(0, value);
    if (auto scores = masked(choice[kept], b.apply(kWhere, mask))) return scores;
  }
  return {};
}

}  // namespace

std::optional<ValueId> recognize_attention(Builder& b, ValueId value) {
  const auto product = operands_of<graph::MatMul>(b, value);
  if (product.empty()) return {};
  const auto softmax = operands_of<graph::Softmax>(b, without_float_casts(b, product[0]));
  if (softmax.empty()) return {};
  constexpr int kMostMasks = 3;
  const auto scores = as_scores(b, without_float_casts(b, softmax[0]), kMostMasks);
  if (!scores || b.dtype(scores->q) != b.dtype(value)) return {};
  std::vector<ValueId> operands{scores->q, scores->k, product[1]};
  for (const ValueId mask : scores->masks) {
    if (uniform_value(b, mask) == 0.0) continue;
    if (operands.size() == 3) {
      operands.push_back(mask);
    } else {
      operands[3] = b.apply(kAdd, {operands[3], mask});
    }
  }
  return b.add(graph::Attention{static_cast<float>(scores->scale)}, operands);
}

}  // namespace tw::passes
