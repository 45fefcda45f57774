// Pairs of bfloat16 values, each in the place of a float. Compiled once for each instruction set,
// but only for processors that `can_multiply_pairs`.

#if defined(TW_KERNELS_PAIRS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TW_KERNELS_PAIRS_INL_H
#undef TW_KERNELS_PAIRS_INL_H
#else
#define TW_KERNELS_PAIRS_INL_H
#endif

#include <algorithm>

#include "support/error.h"
#include "targets/cpu/kernels/dense.h"
#include "targets/cpu/kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {

#if TW_HAS_AVX512

// These are text, so that nothing else is compiled for processors that have them.

HWY_INLINE V add_pair_products(V left, V right, V sums) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(left.raw), "v"(right.raw));
  return sums;
}

/// Each pair has two neighbouring lanes: first those of `low`, then those of `high`.
HWY_INLINE V pair_neighbours(V low, V high) {
  V pairs;
  asm("vcvtne2ps2bf16 %2, %1, %0" : "=v"(pairs.raw) : "v"(high.raw), "v"(low.raw));
  return pairs;
}

/// Each pair has the same lane of both.
HWY_INLINE V pair_lanes(V first, V second) {
  const hn::Repartition<std::uint16_t, Floats> halves;
  const Words lane = hn::Iota(kWords, 0);
  const Words order = hn::Or(lane, hn::ShiftLeft<16>(hn::Add(lane, words(kLanes))));
  return hn::BitCast(kD, decltype(hn::Zero(halves)){_mm512_permutexvar_epi16(
                             order.raw, hn::BitCast(halves, pair_neighbours(first, second)).raw)});
}

#else

[[noreturn]] inline V no_pairs() { throw InternalError("this processor cannot multiply pairs"); }
HWY_INLINE V add_pair_products(V /*left*/, V /*right*/, V /*sums*/) { return no_pairs(); }
HWY_INLINE V pair_neighbours(V /*low*/, V /*high*/) { return no_pairs(); }
HWY_INLINE V pair_lanes(V /*first*/, V /*second*/) { return no_pairs(); }

#endif

template <class Panel>
struct OfPairs : Panel {
  static HWY_INLINE V multiply_add(V left, V right, V sums) {
    return add_pair_products(left, right, sums);
  }
};

/// Pairs the neighbours in a row, and pads it with zeros to whole vectors.
inline void pair_along_row(Matrix x, std::int64_t count, float* to) {
  for (std::int64_t k = 0; k < count; k += 2 * kLanes, to += kLanes) {
    if (HWY_LIKELY(k + 2 * kLanes <= count && x.column_stride == 1)) {
      store(pair_neighbours(load(x.data + k), load(x.data + k + kLanes)), to);
      continue;
    }
    std::array<float, 2 * kLanes> padded{};
    copy(1, std::min(2 * kLanes, count - k), x.from(0, k), {padded.data(), 2 * kLanes});
    store(pair_neighbours(load(padded.data()), load(&padded[kLanes])), to);
  }
}

/// Pairs neighbouring dense rows of whole vectors, in place. An odd last one is paired with zeros.
inline void pair_rows(float* rows, std::int64_t count, std::int64_t width) {
  for (std::int64_t row = 0; row < count; row += 2) {
    const float* first = rows + row * width;
    for (std::int64_t i = 0; i < width; i += kLanes) {
      const V second = row + 1 < count ? load(first + width + i) : splat(0);
      store(pair_lanes(load(first + i), second), rows + row / 2 * width + i);
    }
  }
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
