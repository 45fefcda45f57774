// The inner loop of every F32 product, compiled once for each instruction set.

#if defined(TW_KERNELS_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TW_KERNELS_PANEL_INL_H
#undef TW_KERNELS_PANEL_INL_H
#else
#define TW_KERNELS_PANEL_INL_H
#endif

#include <numbers>
#include <type_traits>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {

inline constexpr std::int64_t kPanelWidth = 2 * kLanes;
/// The sums take three quarters of the vector registers: 12 of AVX2's 16, and 24 of 32 elsewhere.
inline constexpr int kTileRows = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 6 : 12;
alignas(64) inline constexpr std::array<float, kPanelWidth> kZeros{};

/// A stride that is known when compiling, and so takes no register.
template <std::int64_t kValue>
using Fixed = std::integral_constant<std::int64_t, kValue>;

struct NoPrefetch {
  HWY_INLINE void step() {}
};

/// Fetches what comes next, a few bytes for each step of the inner loop.
struct Prefetch {
  const char* next;
  std::int64_t bytes;
  HWY_INLINE void step() {
    __builtin_prefetch(next, 0, 2);
    next += bytes;
  }
};

/// out[rows][kPanelWidth] = start + left[rows][depth] x panel[depth][kPanelWidth]
template <class RowStride, class ColumnStride, class Ahead = NoPrefetch>
struct PanelPass {
  const float* left;
  RowStride row_stride;
  ColumnStride column_stride;
  const float* panel;
  std::int64_t depth;
  const float* start;
  std::int64_t start_pitch;
  float* out;
  std::int64_t out_pitch;
  Ahead ahead = {};
};

/// Does `tiles` times kRows rows, and moves the pass on.
template <int kRows, class Pass>
HWY_NOINLINE void multiply_tiles(Pass& shared, std::int64_t tiles) {
  Pass p = shared;
  for (; tiles > 0; --tiles) {
    // NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array drops the target attribute.
    V sums[2 * kRows];
#pragma GCC unroll 24
    for (int i = 0; i < 2 * kRows; ++i)
      sums[i] = load(p.start + i / 2 * p.start_pitch + i % 2 * kLanes);
    const float* left = p.left;
    const float* const end = p.panel + p.depth * kPanelWidth;
#pragma GCC unroll 2
    for (const float* right = p.panel; right != end; right += kPanelWidth) {
      const V low = hn::Load(kD, right);
      const V high = hn::Load(kD, right + kLanes);
      p.ahead.step();
#pragma GCC unroll 12
      for (int i = 0; i < 2 * kRows; i += 2) {
        const V factor = splat(left[i / 2 * p.row_stride]);
        sums[i] = hn::MulAdd(factor, low, sums[i]);
        sums[i + 1] = hn::MulAdd(factor, high, sums[i + 1]);
      }
      left += p.column_stride;
    }
#pragma GCC unroll 24
    for (int i = 0; i < 2 * kRows; ++i)
      store(sums[i], p.out + i / 2 * p.out_pitch + i % 2 * kLanes);
    p.left += kRows * p.row_stride;
    p.start += kRows * p.start_pitch;
    p.out += kRows * p.out_pitch;
  }
  shared = p;
}

template <int kMostRows = kTileRows, class Pass>
HWY_INLINE void multiply_tiles_of(std::int64_t rows, Pass& pass, std::int64_t tiles) {
  if (rows == kMostRows) return multiply_tiles<kMostRows>(pass, tiles);
  if constexpr (kMostRows > 1) multiply_tiles_of<kMostRows - 1>(rows, pass, tiles);
}

/// Rows in tiles of nearly equal height, since a low tile has too few sums to hide their latency.
struct RowTiles {
  explicit RowTiles(std::int64_t rows)
      : count(hwy::DivCeil(rows, kTileRows)), height(rows / count), taller(rows % count) {}

  template <class Pass>
  HWY_INLINE void multiply(Pass pass) const {
    if (taller > 0) multiply_tiles_of(height + 1, pass, taller);
    multiply_tiles_of(height, pass, count - taller);
  }

  std::int64_t count;
  std::int64_t height;
  std::int64_t taller;
};

/// exp(x) for x from -87 to 0, within 3e-7 of its value. Keeps NaN.
HWY_INLINE V exp_in_range(V x) {
  // Adding this rounds to an integer, and leaves it in the low bits as a biased exponent.
  const V rounder = splat(0x1.8p23F + 127);
  const V biased = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), rounder);
  const V rest = hn::NegMulAdd(hn::Sub(biased, rounder), splat(std::numbers::ln2_v<float>), x);
  V series = splat(0.00829032078F);  // A minimax fit for |rest| <= ln(2) / 2.
#pragma GCC unroll 8
  for (const float c : {0.0418979463F, 0.166676362F, 0.499991494F, 0.999999707F, 1.0F})
    series = hn::MulAdd(series, rest, splat(c));
  const hn::RebindToSigned<Floats> integers;
  return hn::Mul(series, hn::BitCast(kD, hn::ShiftLeft<23>(hn::BitCast(integers, biased))));
}

/// The same for any x <= 0. Results that would be near the subnormal range, and so slow, are zero.
HWY_INLINE V exp_of_negative(V x) {
  return hn::IfThenZeroElse(hn::Lt(x, splat(-80)), exp_in_range(x));
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
