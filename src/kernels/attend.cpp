// Fused attention. Each query has a lane of its own, so the scores of a panel of queries are
// [keys][kPanelWidth]: softmax never works across lanes, and its result is the next product's
// panel.

#include <algorithm>

#include "kernels/dense.h"
#include "support/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attend.cpp"
#include <hwy/foreach_target.h>

#include "kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

constexpr std::int64_t kPanelWidth = NarrowPanel::kStep;
constexpr std::array<float, kPanelWidth> kZeros{};

struct Pair {
  V low;
  V high;
};

HWY_INLINE Pair load_pair(const float* from) { return {load(from), load(from + kLanes)}; }
HWY_INLINE void store_pair(Pair pair, float* to) {
  store(pair.low, to);
  store(pair.high, to + kLanes);
}

/// Scales and masks the scores, and returns each query's largest.
template <class MaskOf>
HWY_INLINE Pair mask_scores(float* scores, std::int64_t keys, float scale, MaskOf mask_of) {
  Pair largest{splat(-kInfinity), splat(-kInfinity)};
  for (std::int64_t key = 0; key < keys; ++key, scores += kPanelWidth) {
    const Pair raw = load_pair(scores);
    const Pair mask = mask_of(key);
    const Pair masked{hn::MulAdd(raw.low, splat(scale), mask.low),
                      hn::MulAdd(raw.high, splat(scale), mask.high)};
    store_pair(masked, scores);
    largest = {hn::Max(largest.low, masked.low), hn::Max(largest.high, masked.high)};
  }
  return largest;
}

Pair mask_scores(const Head& h, std::int64_t first, std::int64_t width, float* scores) {
  const Matrix mask = h.mask.data != nullptr ? h.mask.from(first, 0) : Matrix{kZeros.data(), 0, 0};
  if (mask.row_stride == 0) {
    return mask_scores(scores, h.keys, h.scale, [&](std::int64_t key) HWY_ATTR {
      const V all = splat(*mask.from(0, key).data);
      return Pair{all, all};
    });
  }
  if (width == kPanelWidth) {
    return mask_scores(scores, h.keys, h.scale, [&](std::int64_t key) HWY_ATTR {
      return load_pair(mask.from(0, key).data);
    });
  }
  std::array<float, kPanelWidth> padded{};
  return mask_scores(scores, h.keys, h.scale, [&](std::int64_t key) HWY_ATTR {
    std::copy_n(mask.from(0, key).data, width, padded.data());
    return load_pair(padded.data());
  });
}

/// Replaces the scores by their exponentials, and returns what these have to be multiplied by.
Pair exponentiate(float* scores, std::int64_t keys, Pair largest) {
  const auto shift_for = [](V x) HWY_ATTR {
    return hn::IfThenZeroElse(hn::Eq(x, splat(-kInfinity)), x);
  };
  const auto factor_for = [](V sum) HWY_ATTR {
    return hn::IfThenZeroElse(hn::Eq(sum, splat(0)), hn::Div(splat(1), sum));
  };
  const Pair shift{shift_for(largest.low), shift_for(largest.high)};
  Pair sum{splat(0), splat(0)};
#pragma GCC unroll 2
  for (std::int64_t key = 0; key < keys; ++key, scores += kPanelWidth) {
    const Pair x = load_pair(scores);
    const Pair weight{exp_of_negative(hn::Sub(x.low, shift.low)),
                      exp_of_negative(hn::Sub(x.high, shift.high))};
    store_pair(weight, scores);
    sum = {hn::Add(sum.low, weight.low), hn::Add(sum.high, weight.high)};
  }
  return {factor_for(sum.low), factor_for(sum.high)};
}

}  // namespace

std::int64_t width_of_queries() { return kPanelWidth; }

void attend_head(const Head& h) {
  thread_local AlignedFloats scratch;
  const std::int64_t widest = std::max(h.size, h.value_size);
  float* const scores =
      scratch.at_least((h.keys + widest) * kPanelWidth + h.keys * (h.size + h.value_size));
  float* const lanes = scores + h.keys * kPanelWidth;  // The queries, and later their results.
  // Where they are, a head's keys and values lie too far apart to share the L1 cache.
  float* const keys = lanes + widest * kPanelWidth;
  float* const values = keys + h.keys * h.size;
  copy(h.keys, h.size, h.key, {keys, h.size});
  copy(h.keys, h.value_size, h.value, {values, h.value_size});

  const RowTiles<NarrowPanel::kVectors> key_tiles(h.keys);
  const RowTiles<NarrowPanel::kVectors> result_tiles(h.value_size);
  for (std::int64_t first = 0; first < h.queries; first += kPanelWidth) {
    const std::int64_t width = std::min(kPanelWidth, h.queries - first);
    if (width < kPanelWidth) std::fill_n(lanes, h.size * kPanelWidth, 0.0F);
    copy(width, h.size, h.query.from(first, 0), {lanes, 1, kPanelWidth});
    key_tiles.multiply(PanelPass<NarrowPanel, std::int64_t, Fixed<1>>{
        keys, h.size, {}, {lanes}, h.size, kZeros.data(), 0, scores, kPanelWidth});
    const Pair factor = exponentiate(scores, h.keys, mask_scores(h, first, width, scores));
    result_tiles.multiply(PanelPass<NarrowPanel, Fixed<1>, std::int64_t>{
        values, {}, h.value_size, {scores}, h.keys, kZeros.data(), 0, lanes, kPanelWidth});
    for (float* row = lanes; row < lanes + h.value_size * kPanelWidth; row += kPanelWidth) {
      const Pair sum = load_pair(row);
      store_pair({hn::Mul(sum.low, factor.low), hn::Mul(sum.high, factor.high)}, row);
    }
    copy(width, h.value_size, {lanes, 1, kPanelWidth}, h.out.from(first, 0));
  }
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(attend_head);
HWY_EXPORT(width_of_queries);

std::int64_t queries_at_once() { return HWY_DYNAMIC_DISPATCH(width_of_queries)(); }

void attend(const Head& head) { HWY_DYNAMIC_DISPATCH(attend_head)(head); }

}  // namespace tw::kernels
#endif
