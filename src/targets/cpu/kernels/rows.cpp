#include "targets/cpu/kernels/rows.h"

#include <bit>
#include <cmath>

#include "support/interrupt.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/rows.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

template <bool kIsMax>
HWY_INLINE V combined(V a, V b) {
  return kIsMax ? maximum(a, b) : hn::Add(a, b);
}

template <bool kIsMax>
HWY_INLINE float reduce_row(const float* x, std::int64_t width) {
  const V unit = splat(kIsMax ? -kInfinity : 0);
  V a = unit;
  V b = unit;
  std::int64_t i = 0;
  for (; i + 2 * kLanes <= width; i += 2 * kLanes) {
    a = combined<kIsMax>(a, load(x + i));
    b = combined<kIsMax>(b, load(x + i + kLanes));
  }
  for (; i < width; i += kLanes) {
    const FirstLanes lanes(width - i);
    a = combined<kIsMax>(a, hn::IfThenElse(lanes.mask(), lanes.load(x + i), unit));
  }
  a = combined<kIsMax>(a, b);
  if (!kIsMax) return hn::GetLane(hn::SumOfLanes(kD, a));
  return hn::AllFalse(kD, hn::IsNaN(a)) ? hn::GetLane(hn::MaxOfLanes(kD, a)) : std::nanf("");
}

/// Each lane has a row of its own.
template <bool kIsMax, int kVectors>
HWY_INLINE void reduce_lanes(const Rows& rows, std::int64_t row, float divisor, MutableMatrix out) {
  const FirstLanes lanes(rows.count - row);
  V sums[kVectors];  // NOLINT(modernize-avoid-c-arrays): see panel-inl.h.
  for (V& sum : sums) sum = splat(kIsMax ? -kInfinity : 0);
  const float* x = rows.x.data + row;
  for (std::int64_t i = 0; i < rows.width; ++i, x += rows.x.column_stride) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j)
      sums[j] = combined<kIsMax>(sums[j], lanes.load(x + j * kLanes));
  }
  std::array<float, kVectors * kLanes> results;
  for (int j = 0; j < kVectors; ++j) {
    float* to = out.row_stride == 1 ? out.data + row : results.data();
    lanes.store(hn::Div(sums[j], splat(divisor)), to + j * kLanes);
  }
  if (out.row_stride != 1)
    copy(std::min(kVectors * kLanes, rows.count - row), 1, {results.data(), 1}, out.from(row, 0));
}

template <bool kIsMax>
void reduce_as(const Rows& rows, float divisor, MutableMatrix out) {
  std::int64_t row = 0;
  if (rows.x.column_stride == 1 || rows.width == 1) {
    for (; row < rows.count; ++row)
      *out.from(row, 0).data = reduce_row<kIsMax>(rows.x.from(row, 0).data, rows.width) / divisor;
  }
  for (; row + 4 * kLanes <= rows.count; row += 4 * kLanes)
    reduce_lanes<kIsMax, 4>(rows, row, divisor, out);
  for (; row < rows.count; row += kLanes) reduce_lanes<kIsMax, 1>(rows, row, divisor, out);
}

/// In the order of the values, with NaN last and both zeros alike.
HWY_INLINE std::uint32_t rank_of(float x) {
  if (std::isnan(x)) return ~0U;
  const auto bits = std::bit_cast<std::uint32_t>(x + 0.0F);
  return (bits >> 31) != 0 ? ~bits : bits | 1U << 31;
}

/// Collects the values that beat the worst of the best so far, which soon are few.
template <bool kDescending>
void sort_row(const float* x, std::int64_t width, std::int64_t kept, std::int64_t* places) {
  thread_local std::vector<std::uint64_t> storage;
  storage.resize(std::min(2 * kept, width));
  std::uint64_t* const keys = storage.data();  // The rank, and then the place.
  InterruptCounter interrupts;                 // A row cannot be cut into short tasks.
  const auto is_before = [&](std::uint64_t a, std::uint64_t b) {
    interrupts.count();
    return a < b;
  };
  std::int64_t count = 0;
  float worst = std::nanf("");  // Which every value beats.
  for (std::int64_t first = 0; first < width; first += kLanes) {
    const V values = FirstLanes(width - first).load(x + first);
    if (hn::AllTrue(kD, kDescending ? hn::Le(values, splat(worst)) : hn::Ge(values, splat(worst))))
      continue;
    for (std::int64_t i = first; i < std::min(first + kLanes, width); ++i) {
      if (kDescending ? x[i] <= worst : x[i] >= worst) continue;
      keys[count++] = std::uint64_t{kDescending ? ~rank_of(x[i]) : rank_of(x[i])} << 32 | i;
      if (count < 2 * kept) continue;
      std::nth_element(keys, keys + kept - 1, keys + count, is_before);
      count = kept;
      worst = x[static_cast<std::uint32_t>(keys[kept - 1])];
    }
  }
  std::sort(keys, keys + count, is_before);
  for (std::int64_t i = 0; i < kept; ++i) places[i] = static_cast<std::uint32_t>(keys[i]);
}

}  // namespace

void reduce_each(Reduction reduction, const Rows& rows, MutableMatrix out) {
  if (reduction == Reduction::kMax) return reduce_as<true>(rows, 1, out);
  reduce_as<false>(rows, reduction == Reduction::kMean ? static_cast<float>(rows.width) : 1, out);
}

void softmax_each(const Rows& rows, MutableMatrix out) {
  for (std::int64_t row = 0; row < rows.count; ++row) {
    const float* x = rows.x.from(row, 0).data;
    float* to = out.from(row, 0).data;
    const V largest = splat(reduce_row<true>(x, rows.width));
    V sum = splat(0);
    for (std::int64_t i = 0; i < rows.width; i += kLanes) {
      const FirstLanes lanes(rows.width - i);
      const V below = hn::IfThenElseZero(lanes.mask(), hn::Sub(lanes.load(x + i), largest));
      const bool is_in_range = hn::AllTrue(kD, hn::Gt(below, splat(-87)));
      const V weight =
          hn::IfThenElseZero(lanes.mask(), is_in_range ? exp_in_range(below) : exponential(below));
      lanes.store(weight, to + i);
      sum = hn::Add(sum, weight);
    }
    const V factor = hn::Div(splat(1), hn::SumOfLanes(kD, sum));
    for (std::int64_t i = 0; i < rows.width; i += kLanes) {
      const FirstLanes lanes(rows.width - i);
      lanes.store(hn::Mul(lanes.load(to + i), factor), to + i);
    }
  }
}

void sum_scaled(std::span<const ScaledRow> terms, std::int64_t width, float* out) {
  for (std::int64_t i = 0; i < width; i += kLanes) {
    const FirstLanes lanes(width - i);
    V sum = splat(0);
    for (const ScaledRow& term : terms)
      sum = hn::MulAdd(lanes.load(term.values + i), splat(term.scale), sum);
    lanes.store(sum, out + i);
  }
}

void sort_each(const Rows& rows, std::int64_t kept, bool descending,
               MatrixOf<std::int64_t> places) {
  for (std::int64_t row = 0; row < rows.count; ++row) {
    (descending ? sort_row<true> : sort_row<false>)(rows.x.from(row, 0).data, rows.width, kept,
                                                    places.from(row, 0).data);
  }
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(reduce_each);
HWY_EXPORT(softmax_each);
HWY_EXPORT(sort_each);
HWY_EXPORT(sum_scaled);

void reduce_rows(Reduction reduction, const Rows& rows, MutableMatrix out) {
  HWY_DYNAMIC_DISPATCH(reduce_each)(reduction, rows, out);
}
void softmax_rows(const Rows& rows, MutableMatrix out) {
  HWY_DYNAMIC_DISPATCH(softmax_each)(rows, out);
}
void sort_rows(const Rows& rows, std::int64_t kept, bool descending,
               MatrixOf<std::int64_t> places) {
  HWY_DYNAMIC_DISPATCH(sort_each)(rows, kept, descending, places);
}
void sum_scaled_rows(std::span<const ScaledRow> terms, std::int64_t width, float* out) {
  HWY_DYNAMIC_DISPATCH(sum_scaled)(terms, width, out);
}

void add_up_rows(const Rows& rows, MutableMatrix out) {
  for (std::int64_t row = 0; row < rows.count; ++row) {
    const float* x = rows.x.from(row, 0).data;
    float* to = out.from(row, 0).data;
    double sum = 0;
    for (std::int64_t i = 0; i < rows.width; ++i) to[i] = static_cast<float>(sum += x[i]);
  }
}

}  // namespace tw::kernels
#endif
