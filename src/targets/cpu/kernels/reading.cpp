#include "targets/cpu/kernels/reading.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/reading.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/kernels/narrow_panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {

std::int64_t find_largest(std::span<const float> values) {
  const std::int64_t whole = std::ssize(values) / kLanes * kLanes;
  V lanes = splat(-kInfinity);
  Words magnitudes = words(0);
  for (std::int64_t i = 0; i < whole; i += kLanes) {
    lanes = hn::Max(lanes, load(&values[i]));
    magnitudes = larger(magnitudes, load(&values[i]));
  }
  if (!hn::AllFalse(kD, hn::IsNaN(from_bits(magnitudes)))) return -1;
  float largest = hn::GetLane(hn::MaxOfLanes(kD, lanes));
  for (const float x : values.subspan(whole)) {
    if (std::isnan(x)) return -1;
    largest = std::max(largest, x);
  }
  std::int64_t first = 0;
  while (first < whole && hn::AllFalse(kD, hn::Eq(load(&values[first]), splat(largest))))
    first += kLanes;
  return std::find(values.begin() + first, values.end(), largest) - values.begin();
}

double add_exponentials(std::span<const float> values, float largest) {
  constexpr std::int64_t kTerms = 32 * kLanes;  // Few enough for float32 to lose next to nothing.
  double total = 0;
  for (; std::ssize(values) >= kTerms; values = values.subspan(kTerms)) {
    V sum = splat(0);
    for (std::int64_t i = 0; i < kTerms; i += kLanes)
      sum = hn::Add(sum, exp_of_negative(hn::Sub(load(&values[i]), splat(largest))));
    total += hn::GetLane(hn::SumOfLanes(kD, sum));
  }
  for (const float x : values) total += std::exp(x - largest);
  return total;
}

std::array<float, 2> find_extremes(std::span<const float> values) {
  V least = splat(0);
  V most = least;
  Words magnitudes = words(0);
  const auto note = [&](V x) HWY_ATTR {
    least = hn::Min(least, x);
    most = hn::Max(most, x);
    magnitudes = larger(magnitudes, x);
  };
  for (; std::ssize(values) >= kLanes; values = values.subspan(kLanes)) note(load(values.data()));
  for (const float x : values) note(splat(x));
  if (!hn::AllFalse(kD, hn::IsNaN(from_bits(magnitudes)))) return {std::nanf(""), std::nanf("")};
  return {hn::GetLane(hn::MinOfLanes(kD, least)), hn::GetLane(hn::MaxOfLanes(kD, most))};
}

std::int32_t read_each(const std::byte* first, std::int64_t length, std::int64_t pitch) {
  Words all = words(0);
  for (std::int64_t byte = 0; byte + kLineBytes <= length; byte += kLineBytes) {
    // Each stream has a load instruction of its own, as in the products. One that hops between the
    // streams reads more slowly than they do.
#pragma GCC unroll 3
    for (int stream = 0; stream < kStrips; ++stream) {
      __builtin_prefetch(first + stream * pitch + byte + kFetchAhead);
      all = hn::Xor(all, load_words(first + stream * pitch + byte));
    }
  }
  return hn::GetLane(all);
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(find_largest);
HWY_EXPORT(add_exponentials);
HWY_EXPORT(find_extremes);
HWY_EXPORT(read_each);

double sum_of_exponentials(std::span<const float> values, float largest) {
  return HWY_DYNAMIC_DISPATCH(add_exponentials)(values, largest);
}

std::array<float, 2> extremes_of(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(find_extremes)(values);
}

std::optional<std::int64_t> place_of_largest(std::span<const float> values) {
  const std::int64_t place = HWY_DYNAMIC_DISPATCH(find_largest)(values);
  return place < 0 ? std::nullopt : std::optional(place);
}

std::int32_t read_streams(const std::byte* first, std::int64_t length, std::int64_t pitch) {
  return HWY_DYNAMIC_DISPATCH(read_each)(first, length, pitch);
}

}  // namespace tw::kernels
#endif
