// Conversions to F143.

#include <cmath>

#include "kernels/kernels.h"
#include "support/f143.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/fp8.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {

void encode_f143(std::span<const float> values, int scale, std::uint8_t* HWY_RESTRICT codes) {
  const float factor = std::ldexp(1.0F, -scale);
  const float* HWY_RESTRICT from = values.data();
  for (std::size_t i = 0; i < values.size(); ++i) codes[i] = f143::encode(from[i] * factor);
}

void cast_to_f143(const Extent& extent, const Input& x, int scale, const Strips& out) {
  RowBuffer values(extent);
  const std::int64_t strips = hwy::DivCeil(extent.columns, out.width);
  std::vector<std::uint8_t> codes(strips * out.width);
  for (std::int64_t row = 0; row < out.rows; ++row) {
    if (row < extent.rows) {
      values.read(x, row);
      encode_f143({values.data(), static_cast<std::size_t>(extent.columns)}, scale, codes.data());
    } else {
      std::ranges::fill(codes, 0);
    }
    for (std::int64_t strip = 0; strip < strips; ++strip) {
      std::memcpy(out.data + (strip * out.rows + row) * out.width, &codes[strip * out.width],
                  out.width);
    }
  }
}

float largest_magnitude(std::span<const float> values) {
  V largest = hn::Zero(kD);
  std::size_t i = 0;
  for (; i + kLanes <= values.size(); i += kLanes) {
    const V magnitude = hn::Abs(load(&values[i]));
    largest = hn::Max(largest, hn::IfThenElseZero(hn::IsFinite(magnitude), magnitude));
  }
  float result = hn::GetLane(hn::MaxOfLanes(kD, largest));
  for (; i < values.size(); ++i) {
    if (std::isfinite(values[i])) result = std::max(result, std::fabs(values[i]));
  }
  return result;
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(encode_f143);
HWY_EXPORT(cast_to_f143);
HWY_EXPORT(largest_magnitude);

void encode_f143(std::span<const float> values, int scale, std::uint8_t* codes) {
  HWY_DYNAMIC_DISPATCH(encode_f143)(values, scale, codes);
}

void cast_to_f143(const Extent& extent, const Input& x, int scale, const Strips& out) {
  HWY_DYNAMIC_DISPATCH(cast_to_f143)(extent, x, scale, out);
}

float largest_magnitude(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(largest_magnitude)(values);
}

std::array<float, 256> f143_values(int scale) {
  std::array<float, 256> values{};
  const float factor = std::ldexp(1.0F, scale);
  for (std::size_t code = 0; code < values.size(); ++code)
    values[code] = f143::decode(static_cast<std::uint8_t>(code)) * factor;
  return values;
}

}  // namespace tw::kernels
#endif
