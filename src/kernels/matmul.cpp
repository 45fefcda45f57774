// The F32 product of row-major matrices.

#include <algorithm>

#include "kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

constexpr int kVectors = 2;
constexpr int kBlockRows = 6;
constexpr std::int64_t kWidth = kVectors * kLanes;
/// Inner values in one pass, few enough for a strip of the right operand to stay in the L1 cache.
constexpr std::int64_t kDepth = 384;

/// sums[kRows][kWidth] += left[kRows][depth] x strip[depth][kWidth]
template <int kRows>
HWY_INLINE void accumulate(const float* HWY_RESTRICT left, std::int64_t pitch,
                           const float* HWY_RESTRICT strip, std::int64_t depth,
                           float* HWY_RESTRICT sums) {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array drops the target attribute.
  V total[kRows * kVectors];
#pragma GCC unroll 12
  for (int i = 0; i < kRows * kVectors; ++i) total[i] = load(sums + i * kLanes);
  for (std::int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 12
    for (int i = 0; i < kRows * kVectors; ++i) {
      total[i] = hn::MulAdd(splat(left[i / kVectors * pitch + k]),
                            load(strip + k * kWidth + i % kVectors * kLanes), total[i]);
    }
  }
#pragma GCC unroll 12
  for (int i = 0; i < kRows * kVectors; ++i) store(total[i], sums + i * kLanes);
}

}  // namespace

void matmul(const RowMajorProduct& p) {
  const std::int64_t strips = hwy::DivCeil(p.columns, kWidth);
  std::vector<float> sums(strips * p.rows * kWidth);  // [strip][row][kWidth]
  std::vector<float> packed(strips * kDepth * kWidth);
  const auto width = [&](std::int64_t strip) {
    return std::min(kWidth, p.columns - strip * kWidth);
  };
  constexpr std::int64_t kCachedRows = 24 * kBlockRows;
  for (std::int64_t first = 0; first < p.inner; first += kDepth) {
    const std::int64_t depth = std::min(kDepth, p.inner - first);
    for (std::int64_t k = 0; k < depth; ++k) {
      for (std::int64_t strip = 0; strip < strips; ++strip) {
        std::copy_n(p.right + (first + k) * p.pitch + strip * kWidth, width(strip),
                    &packed[(strip * kDepth + k) * kWidth]);
      }
    }
    for (std::int64_t top = 0; top < p.rows; top += kCachedRows) {
      const std::int64_t bottom = std::min(p.rows, top + kCachedRows);
      for (std::int64_t strip = 0; strip < strips; ++strip) {
        const float* right = &packed[strip * kDepth * kWidth];
        for (std::int64_t row = top; row < bottom;) {
          const float* left = p.left + row * p.inner + first;
          float* to = &sums[(strip * p.rows + row) * kWidth];
          if (row + kBlockRows <= bottom) {
            accumulate<kBlockRows>(left, p.inner, right, depth, to);
            row += kBlockRows;
          } else {
            accumulate<1>(left, p.inner, right, depth, to);
            ++row;
          }
        }
      }
    }
  }
  for (std::int64_t row = 0; row < p.rows; ++row) {
    for (std::int64_t strip = 0; strip < strips; ++strip) {
      std::copy_n(&sums[(strip * p.rows + row) * kWidth], width(strip),
                  p.out + row * p.pitch + strip * kWidth);
    }
  }
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(matmul);

void matmul(const RowMajorProduct& product) { HWY_DYNAMIC_DISPATCH(matmul)(product); }

}  // namespace tw::kernels
#endif
