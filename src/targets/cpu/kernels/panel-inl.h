// The inner loop of every F32 product, compiled once for each instruction set.

#if defined(TW_KERNELS_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TW_KERNELS_PANEL_INL_H
#undef TW_KERNELS_PANEL_INL_H
#else
#define TW_KERNELS_PANEL_INL_H
#endif

#include <algorithm>
#include <numbers>
#include <type_traits>

#include "kernels/words-inl.h"
#include "targets/cpu/kernels/dense.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {

/// The sums take three quarters of the vector registers: 12 of AVX2's 16, and 24 of 32 elsewhere.
inline constexpr int kSums = HWY_ARCH_X86 && !TW_HAS_AVX512 ? 12 : 24;

/// With AVX2 a tile needs every register. GCC would rather read its operands again for each sum,
/// and the loop would then wait for loads.
HWY_INLINE V in_register(V x) {
#if TW_HAS_AVX2 && !TW_HAS_AVX512
  asm volatile("" : "+x"(x.raw));
#endif
  return x;
}

/// A stride that is known when compiling, and so takes no register.
template <std::int64_t kValue>
using Fixed = std::integral_constant<std::int64_t, kValue>;

/// A right operand of two vectors in each row, stored row by row.
struct NarrowPanel {
  static constexpr int kVectors = 2;
  static constexpr std::int64_t kStep = kVectors * kLanes;
  static constexpr std::int64_t strip_pitch = kLanes;
  const float* data;

  HWY_INLINE void prefetch(const float* /*row*/) {}
};

/// A right operand of three vectors in each row, stored as three strips that lie far apart. A core
/// reads three streams from memory a third faster than one.
struct StripedPanel {
  static constexpr int kVectors = 3;
  static constexpr std::int64_t kStep = kLanes;
  const float* data;
  std::int64_t strip_pitch;
  /// The panel that comes next is fetched meanwhile, this many values for every two rows.
  const float* ahead;
  std::int64_t ahead_pitch;
  std::int64_t ahead_step;

  HWY_INLINE void prefetch(const float* /*row*/) {
    for (int strip = 0; strip < kVectors; ++strip)
      __builtin_prefetch(ahead + strip * ahead_pitch, 0, 2);
    ahead += ahead_step;
  }
};

/// The same for a panel that is read only once, which is faster fetched just ahead and into L1.
struct StreamedPanel {
  static constexpr int kVectors = StripedPanel::kVectors;
  static constexpr std::int64_t kStep = StripedPanel::kStep;
  const float* data;
  std::int64_t strip_pitch;

  HWY_INLINE void prefetch(const float* row) const {
    constexpr std::int64_t kLine = 16;
    constexpr std::int64_t kDistance = 16 * kLine;
    for (int strip = 0; strip < kVectors; ++strip) {
      for (std::int64_t i = 0; i < 2 * kStep; i += kLine)
        __builtin_prefetch(row + strip * strip_pitch + kDistance + i);
    }
  }
};

/// A last panel, of which only these strips hold columns.
template <int kStrips>
struct FewerStrips : StripedPanel {
  static constexpr int kVectors = kStrips;
};

/// How many of the columns that are left make the next panel. Four vectors go as two and two, since
/// one alone is slow.
inline std::int64_t columns_at_once(std::int64_t left) {
  return std::min(left, (hwy::DivCeil(left, kLanes) == 4 ? 2 : StripedPanel::kVectors) * kLanes);
}

/// From 0 to the ceiling. It keeps NaN.
HWY_INLINE V clipped(V x, float ceiling) {
  const V top = splat(ceiling);
#if TW_HAS_AVX2
  return hn::Min(top, hn::Max(splat(0), x));  // Here each gives its second operand for a NaN.
#else
  return hn::IfThenElse(hn::Gt(x, top), top, hn::IfThenZeroElse(hn::Lt(x, splat(0)), x));
#endif
}

template <class Panel>
struct WithTail : Panel {
  Tail tail;
  std::int64_t last_lanes;  // Of its last vector, so many are columns.
};

/// out = start + left[rows][depth] x panel. A panel of narrower values has its own `multiply_add`,
/// and may `finish` its sums.
template <class Panel, class RowStride, class ColumnStride>
struct PanelPass {
  static constexpr int kVectors = Panel::kVectors;
  const float* left;
  RowStride row_stride;
  ColumnStride column_stride;
  Panel panel;
  std::int64_t depth;
  const float* start;
  std::int64_t start_pitch;
  float* out;
  std::int64_t out_pitch;
};

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array drops the target attribute of its vectors.

template <int kRows, class Pass, class Element>
HWY_INLINE void add_outer_product(const Pass& p, const float* left, const Element* right, V* sums) {
  constexpr int kVectors = Pass::kVectors;
  constexpr bool kIsNarrow = requires(V x) { p.panel.multiply_add(x, x, x); };
  V row[kVectors];
#pragma GCC unroll 3
  for (int j = 0; j < kVectors; ++j) {
    row[j] = load(right + j * p.panel.strip_pitch);
    if constexpr (!kIsNarrow) row[j] = in_register(row[j]);
  }
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    const V x = splat(left[i / kVectors * p.row_stride]);
    if constexpr (kIsNarrow) {
      sums[i] = p.panel.multiply_add(x, row[i % kVectors], sums[i]);
    } else {
      sums[i] = in_register(hn::MulAdd(x, row[i % kVectors], sums[i]));
    }
  }
}

/// Applies the tail, which starts where the tile does. `last` is for the last vector of each row.
template <int kRows, int kVectors>
HWY_INLINE void finish_tile(V* sums, const Tail& tail, const FirstLanes& last) {
  if (tail.gain != nullptr) {
#pragma GCC unroll 3
    for (int j = 0; j < kVectors; ++j) {
      const FirstLanes lanes = j == kVectors - 1 ? last : FirstLanes(kLanes);
      const V gain = lanes.load(tail.gain + j * kLanes);
      const V shift = lanes.load(tail.shift + j * kLanes);
#pragma GCC unroll 12
      for (int i = j; i < kRows * kVectors; i += kVectors)
        sums[i] = hn::MulAdd(sums[i], gain, shift);
    }
  }
  if (tail.addend.data != nullptr) {
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      const float* from =
          tail.addend.data + i / kVectors * tail.addend.row_stride + i % kVectors * kLanes;
      sums[i] = hn::Add(sums[i], i % kVectors == kVectors - 1 ? last.load(from) : load(from));
    }
  }
  if (!tail.clips) return;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) sums[i] = clipped(sums[i], tail.ceiling);
}

/// Does `tiles` times kRows rows, and moves the pass on.
template <int kRows, class Pass>
HWY_NOINLINE void multiply_tiles(Pass& shared, std::int64_t tiles) {
  constexpr int kVectors = Pass::kVectors;
  constexpr std::int64_t kStep = decltype(Pass::panel)::kStep;
  constexpr bool kFinishes = requires { shared.panel.pass_rows(kRows); };
  constexpr bool kHasTail = requires { shared.panel.tail; };
  Pass p = shared;
  FirstLanes last;
  if constexpr (kHasTail) last = FirstLanes(p.panel.last_lanes);
  const auto is_last = [](int i) { return kHasTail && i % kVectors == kVectors - 1; };
  for (; tiles > 0; --tiles) {
    V sums[kRows * kVectors];
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      const float* start = p.start + i / kVectors * p.start_pitch + i % kVectors * kLanes;
      sums[i] = is_last(i) ? last.load(start) : load(start);
    }
    const float* left = p.left;
    const auto* right = p.panel.data;
    if (p.depth % 2 != 0) {
      add_outer_product<kRows>(p, left, right, sums);
      left += p.column_stride;
      right += kStep;
    }
    for (const auto* end = p.panel.data + p.depth * kStep; right != end; right += 2 * kStep) {
      p.panel.prefetch(right);
      add_outer_product<kRows>(p, left, right, sums);
      add_outer_product<kRows>(p, left + p.column_stride, right + kStep, sums);
      left += 2 * p.column_stride;
    }
    if constexpr (kHasTail) {
      finish_tile<kRows, kVectors>(sums, p.panel.tail, last);
      p.panel.tail = p.panel.tail.from(kRows, 0);
    }
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      if constexpr (kFinishes) sums[i] = p.panel.finish(sums[i], i / kVectors, i % kVectors);
      float* to = p.out + i / kVectors * p.out_pitch + i % kVectors * kLanes;
      is_last(i) ? last.store(sums[i], to) : store(sums[i], to);
    }
    if constexpr (kFinishes) p.panel.pass_rows(kRows);
    p.left += kRows * p.row_stride;
    p.start += kRows * p.start_pitch;
    p.out += kRows * p.out_pitch;
  }
  shared = p;
}

// NOLINTEND(modernize-avoid-c-arrays)

/// Rows in tiles of nearly equal height, since a low tile has too few sums to hide their latency.
template <int kVectors>
class RowTiles {
 public:
  explicit RowTiles(std::int64_t rows)
      : count_(hwy::DivCeil(rows, kTallest)), height_(rows / count_), taller_(rows % count_) {}

  std::int64_t count() const { return count_; }

  template <class Pass>
  HWY_INLINE void multiply(Pass pass) const {
    static_assert(Pass::kVectors == kVectors);
    if (taller_ > 0) multiply<kTallest>(height_ + 1, pass, taller_);
    multiply<kTallest>(height_, pass, count_ - taller_);
  }

 private:
  static constexpr int kTallest = kSums / std::max(kVectors, 2);

  template <int kRows, class Pass>
  HWY_INLINE static void multiply(std::int64_t rows, Pass& pass, std::int64_t tiles) {
    if (rows == kRows) return multiply_tiles<kRows>(pass, tiles);
    if constexpr (kRows > 1) multiply<kRows - 1>(rows, pass, tiles);
  }

  std::int64_t count_;
  std::int64_t height_;
  std::int64_t taller_;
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
