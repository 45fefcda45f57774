#include "targets/cpu/kernels/images.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/resample.cpp"
#include <hwy/foreach_target.h>

#include "kernels/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

/// Adds one or two taps to a row of the result, or starts it with them.
template <int kTaps, bool kStarts>
HWY_INLINE void add_rows(const Resampling& r, std::int64_t row, std::int64_t tap) {
  const float* first = r.x.from(*r.positions.from(tap, row).data, 0).data;
  const float* second = r.x.from(*r.positions.from(tap + kTaps - 1, row).data, 0).data;
  const V first_weight = splat(r.weights.data != nullptr ? *r.weights.from(tap, row).data : 1);
  const V second_weight = splat(kTaps == 2 ? *r.weights.from(tap + 1, row).data : 0);
  float* const to = r.out.from(row, 0).data;
  const auto add = [&](std::int64_t i, const FirstLanes& lanes) HWY_ATTR {
    V sum = kStarts ? hn::Mul(lanes.load(first + i), first_weight)
                    : hn::MulAdd(lanes.load(first + i), first_weight, lanes.load(to + i));
    if constexpr (kTaps == 2) sum = hn::MulAdd(lanes.load(second + i), second_weight, sum);
    lanes.store(sum, to + i);
  };
  const std::int64_t columns = r.columns;
  std::int64_t i = 0;
  for (; i + kLanes <= columns; i += kLanes) add(i, FirstLanes());
  if (i < columns) add(i, FirstLanes(columns - i));
}

void mix_rows(const Resampling& r) {
  for (std::int64_t row = 0; row < r.rows; ++row) {
    r.taps % 2 == 0 ? add_rows<2, true>(r, row, 0) : add_rows<1, true>(r, row, 0);
    for (std::int64_t tap = 2 - r.taps % 2; tap < r.taps; tap += 2) add_rows<2, false>(r, row, tap);
  }
}

void mix_columns(const Resampling& r) {
  for (std::int64_t row = 0; row < r.rows; ++row) {
    const float* x = r.x.from(row, 0).data;
    for (std::int64_t i = 0; i < r.columns; i += kLanes) {
      const FirstLanes lanes(r.columns - i);
      const auto values = [&](std::int64_t tap) HWY_ATTR {
        const auto* positions = reinterpret_cast<const float*>(r.positions.from(tap, i).data);
        return hn::GatherIndex(kD, x, bits_of(lanes.load(positions)));
      };
      V sum = values(0);
      if (r.weights.data != nullptr) sum = hn::Mul(sum, lanes.load(r.weights.from(0, i).data));
      for (std::int64_t tap = 1; tap < r.taps; ++tap)
        sum = hn::MulAdd(values(tap), lanes.load(r.weights.from(tap, i).data), sum);
      lanes.store(sum, r.out.from(row, i).data);
    }
  }
}

}  // namespace

void resample_matrix(const Resampling& r) { r.mixes_columns ? mix_columns(r) : mix_rows(r); }

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(resample_matrix);

void resample(const Resampling& resampling) { HWY_DYNAMIC_DISPATCH(resample_matrix)(resampling); }

}  // namespace tw::kernels
#endif
