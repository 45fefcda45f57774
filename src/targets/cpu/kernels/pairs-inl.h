// Pairs of bfloat16 values, each in the place of a float. Compiled once for each instruction set,
// but only for processors that `can_multiply_pairs`.

#if defined(TW_KERNELS_PAIRS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TW_KERNELS_PAIRS_INL_H
#undef TW_KERNELS_PAIRS_INL_H
#else
#define TW_KERNELS_PAIRS_INL_H
#endif

#include <algorithm>

#include "targets/cpu/kernels/dense.h"
#include "targets/cpu/kernels/dots-inl.h"
#include "targets/cpu/kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {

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
