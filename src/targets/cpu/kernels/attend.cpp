// Fused attention. Each query has a lane of its own, so the scores of a panel of queries are
// [keys][kPanelWidth]: softmax never works across lanes, and its result is the next product's
// panel.

#include <algorithm>
#include <cmath>

#include "support/arithmetic.h"
#include "targets/cpu/kernels/dense.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/attend.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/kernels/pairs-inl.h"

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

/// Calls `work(pair_of)`, where `pair_of(key)` gives a mask's values for `width` queries.
template <class Work>
HWY_INLINE auto with_pairs_of(const Matrix& mask, std::int64_t width, Work work) {
  if (mask.row_stride == 0) {
    return work([&](std::int64_t key) HWY_ATTR {
      const V all = splat(*mask.from(0, key).data);
      return Pair{all, all};
    });
  }
  if (width == kPanelWidth)
    return work([&](std::int64_t key) HWY_ATTR { return load_pair(mask.from(0, key).data); });
  std::array<float, kPanelWidth> padded{};
  return work([&](std::int64_t key) HWY_ATTR {
    std::copy_n(mask.from(0, key).data, width, padded.data());
    return load_pair(padded.data());
  });
}

/// Multiplies each query's lane in `count` rows.
HWY_INLINE void scale_lanes(float* rows, std::int64_t count, Pair factor) {
  for (float* row = rows; row < rows + count * kPanelWidth; row += kPanelWidth) {
    const Pair x = load_pair(row);
    store_pair({hn::Mul(x.low, factor.low), hn::Mul(x.high, factor.high)}, row);
  }
}

/// Zeroes each score for which `keep_of(key)` is zero.
template <class KeepOf>
HWY_INLINE void keep_scores(float* scores, std::int64_t keys, KeepOf keep_of) {
  for (std::int64_t key = 0; key < keys; ++key, scores += kPanelWidth) {
    const Pair x = load_pair(scores);
    const Pair keep = keep_of(key);
    store_pair({hn::IfThenZeroElse(hn::Eq(keep.low, splat(0)), x.low),
                hn::IfThenZeroElse(hn::Eq(keep.high, splat(0)), x.high)},
               scores);
  }
}

/// The lanes whose queries see a key, if the first lane has query `first`. Far ones are clamped.
struct Viewers {
  float lowest;
  float highest;
};
HWY_INLINE Viewers viewers_of(const Head::Window& window, std::int64_t first, std::int64_t key) {
  const std::int64_t lane = key - window.past - first;
  const auto clamped = [](std::int64_t x) {
    return static_cast<float>(std::clamp<std::int64_t>(x, -1, kPanelWidth));
  };
  return {clamped(window.after < 0 ? 0 : lane - window.after),
          clamped(window.before < 0 ? kPanelWidth : lane + window.before)};
}

HWY_INLINE Pair within_window(Pair mask, Viewers viewers) {
  const auto hide = [&](V part, V lanes) HWY_ATTR {
    const auto is_outside =
        hn::Or(hn::Lt(lanes, splat(viewers.lowest)), hn::Gt(lanes, splat(viewers.highest)));
    return hn::Add(part, hn::IfThenElseZero(is_outside, splat(-kInfinity)));
  };
  return {hide(mask.low, hn::Iota(kD, 0)), hide(mask.high, hn::Iota(kD, kLanes))};
}

bool sees_no_key(const Head& h, std::int64_t query) {
  for (std::int64_t key = 0; key < h.keys; ++key) {
    const Viewers viewers = viewers_of(h.window, query, key);
    const float mask = h.mask.data != nullptr ? *h.mask.from(query, key).data : 0;
    if (mask + (viewers.lowest > 0 || viewers.highest < 0 ? -kInfinity : 0) != -kInfinity)
      return false;
  }
  return true;
}

/// Only a query with no largest score can be hidden, so the others cost nothing.
void zero_hidden(const Head& h, std::int64_t first, std::int64_t width, Pair largest) {
  std::array<float, kPanelWidth> lanes{};
  store_pair(largest, lanes.data());
  for (std::int64_t lane = 0; lane < width; ++lane) {
    if (lanes[lane] > -kInfinity || !sees_no_key(h, first + lane)) continue;
    for (std::int64_t i = 0; i < h.value_size; ++i) *h.out.from(first + lane, i).data = 0;
  }
}

/// Scales and masks the scores, and returns each query's largest.
Pair mask_scores(const Head& h, std::int64_t first, std::int64_t width, float scale,
                 float* scores) {
  const std::int64_t keys = h.keys;
  if (h.keep.data != nullptr) {
    with_pairs_of(h.keep.from(first, 0), width,
                  [&](auto keep_of) HWY_ATTR { keep_scores(scores, keys, keep_of); });
  }
  const Matrix masks = h.mask.data != nullptr ? h.mask.from(first, 0) : Matrix{kZeros.data(), 0, 0};
  const auto add_masks = [=](auto mask_of) HWY_ATTR {
    Pair largest{splat(-kInfinity), splat(-kInfinity)};
    for (std::int64_t key = 0; key < keys; ++key) {
      const Pair raw = load_pair(scores + key * kPanelWidth);
      const Pair mask = mask_of(key);
      const Pair masked{hn::MulAdd(raw.low, splat(scale), mask.low),
                        hn::MulAdd(raw.high, splat(scale), mask.high)};
      store_pair(masked, scores + key * kPanelWidth);
      largest = {hn::Max(largest.low, masked.low), hn::Max(largest.high, masked.high)};
    }
    return largest;
  };
  const Head::Window window = h.window;
  if (window.before < 0 && window.after < 0) return with_pairs_of(masks, width, add_masks);
  return with_pairs_of(masks, width, [=](auto mask_of) HWY_ATTR {
    return add_masks([=](std::int64_t key) HWY_ATTR {
      return within_window(mask_of(key), viewers_of(window, first, key));
    });
  });
}

/// Replaces the scores by their exponentials, and returns what these have to be multiplied by.
Pair exponentiate(float* scores, std::int64_t keys, Pair largest, bool guarded) {
  Pair sum{splat(0), splat(0)};
#pragma GCC unroll 2
  for (float* row = scores; row < scores + keys * kPanelWidth; row += kPanelWidth) {
    const Pair x = load_pair(row);
    const Pair weight{exp_of_negative(hn::Sub(x.low, largest.low)),
                      exp_of_negative(hn::Sub(x.high, largest.high))};
    store_pair(weight, row);
    sum = {hn::Add(sum.low, weight.low), hn::Add(sum.high, weight.high)};
  }
  const Pair factor{hn::Div(splat(1), sum.low), hn::Div(splat(1), sum.high)};
  if (!guarded || hn::AllFalse(kD, hn::IsNaN(hn::Add(sum.low, sum.high)))) return factor;
  const Pair kept{hn::IfThenZeroElse(hn::IsNaN(sum.low), factor.low),
                  hn::IfThenZeroElse(hn::IsNaN(sum.high), factor.high)};
  keep_scores(scores, keys, [&](std::int64_t) HWY_ATTR { return kept; });
  return kept;
}

template <bool kInPairs>
void attend_in(const Head& h) {
  using Panel = std::conditional_t<kInPairs, OfPairs<NarrowPanel>, NarrowPanel>;
  constexpr std::int64_t kEach = kInPairs ? 2 : 1;  // Values in the place of a float.
  const std::int64_t key_pitch = kInPairs ? round_up(h.size, 2 * kLanes) / 2 : h.size;
  const std::int64_t value_pitch = kInPairs ? round_up(h.value_size, kLanes) : h.value_size;
  thread_local AlignedFloats scratch;
  const std::int64_t widest = std::max(h.size, h.value_size);
  float* const scores =
      scratch.at_least((h.keys + widest) * kPanelWidth + h.keys * (key_pitch + value_pitch));
  float* const lanes = scores + h.keys * kPanelWidth;  // The queries, and later their results.
  // Where they are, a head's keys and values lie too far apart to share the L1 cache.
  float* const keys = lanes + widest * kPanelWidth;
  float* const values = keys + h.keys * key_pitch;
  copy(h.keys, h.value_size, h.value, {values, value_pitch});
  if constexpr (kInPairs) {
    pair_rows(values, h.keys, value_pitch);
    for (std::int64_t key = 0; key < h.keys; ++key)
      pair_along_row(h.key.from(key, 0), h.size, keys + key * key_pitch);
  } else {
    copy(h.keys, h.size, h.key, {keys, key_pitch});
  }

  // A scale below 1 goes first, since it may be what keeps the scores in range.
  const bool scales_first = std::fabs(h.scale) < 1;
  const RowTiles<NarrowPanel::kVectors> key_tiles(h.keys);
  const RowTiles<NarrowPanel::kVectors> result_tiles(h.value_size);
  for (std::int64_t first = 0; first < h.queries; first += kPanelWidth) {
    const std::int64_t width = std::min(kPanelWidth, h.queries - first);
    if (width < kPanelWidth) std::fill_n(lanes, h.size * kPanelWidth, 0.0F);
    copy(width, h.size, h.query.from(first, 0), {lanes, 1, kPanelWidth});
    if (scales_first) scale_lanes(lanes, h.size, {splat(h.scale), splat(h.scale)});
    if constexpr (kInPairs) pair_rows(lanes, h.size, kPanelWidth);
    key_tiles.multiply(PanelPass<Panel, std::int64_t, Fixed<1>>{keys,
                                                                key_pitch,
                                                                {},
                                                                {lanes},
                                                                ceil_div(h.size, kEach),
                                                                kZeros.data(),
                                                                0,
                                                                scores,
                                                                kPanelWidth});
    const Pair largest = mask_scores(h, first, width, scales_first ? 1 : h.scale, scores);
    const Pair factor = exponentiate(scores, h.keys, largest, h.guarded);
    if constexpr (kInPairs) pair_rows(scores, h.keys, kPanelWidth);
    result_tiles.multiply(PanelPass<Panel, Fixed<1>, std::int64_t>{values,
                                                                   {},
                                                                   value_pitch,
                                                                   {scores},
                                                                   ceil_div(h.keys, kEach),
                                                                   kZeros.data(),
                                                                   0,
                                                                   lanes,
                                                                   kPanelWidth});
    scale_lanes(lanes, h.value_size, factor);
    copy(width, h.value_size, {lanes, 1, kPanelWidth}, h.out.from(first, 0));
    if (h.zeros_if_hidden) zero_hidden(h, first, width, largest);
  }
}

}  // namespace

std::int64_t width_of_queries() { return kPanelWidth; }

void attend_head(const Head& h) {
  constexpr bool kMayHavePairs = kHasPairDot;
  if (h.in_pairs) return attend_in<kMayHavePairs>(h);
  attend_in<false>(h);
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
