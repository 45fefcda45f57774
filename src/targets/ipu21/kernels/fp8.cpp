// Conversions to F143.

#include <algorithm>
#include <cmath>

#include "support/f143.h"
#include "targets/ipu21/kernels/float_matrix.h"
#include "targets/ipu21/kernels/panels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/ipu21/kernels/fp8.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {

void encode_f143(std::span<const float> values, int scale, std::uint8_t* HWY_RESTRICT codes) {
  const float factor = std::ldexp(1.0F, -scale);
  const float* HWY_RESTRICT from = values.data();
  for (std::size_t i = 0; i < values.size(); ++i) codes[i] = f143::encode(from[i] * factor);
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

void note_infinities(std::span<float> values, Saturation& saturation) {
  const auto is_infinite = [](float value) { return std::fabs(value) == kInfinity; };
  if (std::ranges::count_if(values, is_infinite) == 0) return;
  saturation.happened = true;
  if (saturation.overflows) std::ranges::replace_if(values, is_infinite, NAN);
}

float cast_to_f143(const Extent& extent, const Input& x, int scale, const Strips& out) {
  RowBuffer values(extent);
  const std::int64_t strips = hwy::DivCeil(extent.columns, out.width);
  std::vector<std::uint8_t> codes(strips * out.width);
  float largest = 0;
  for (std::int64_t row = 0; row < out.rows; ++row) {
    if (row < extent.rows) {
      values.read(x, row);
      const std::span<float> floats(values.data(), extent.columns);
      largest = std::max(largest, largest_magnitude(floats));
      if (extent.saturation != nullptr) note_infinities(floats, *extent.saturation);
      encode_f143(floats, scale, codes.data());
    } else {
      std::ranges::fill(codes, 0);
    }
    for (std::int64_t strip = 0; strip < strips; ++strip) {
      std::memcpy(out.data + (strip * out.rows + row) * out.width, &codes[strip * out.width],
                  out.width);
    }
  }
  return largest;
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

float cast_to_f143(const Extent& extent, const Input& x, int scale, const Strips& out) {
  return HWY_DYNAMIC_DISPATCH(cast_to_f143)(extent, x, scale, out);
}

float largest_magnitude(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(largest_magnitude)(values);
}

void widen_f143(const Extent& extent, const Input& codes, int scale, const Output& out) {
  const std::array<float, 256> values = f143_values(scale);
  FloatMatrix wide(extent.rows, extent.columns);
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    std::ranges::transform(std::span(codes.data + row * codes.pitch, extent.columns),
                           wide[row].begin(),
                           [&](std::byte code) { return values[std::to_integer<int>(code)]; });
  }
  wide.write(extent, out);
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
