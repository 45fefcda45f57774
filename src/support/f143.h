#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

/// The IPU's FP8: a sign, 4 exponent bits with bias 8 and 3 mantissa bits, as ONNX's E4M3FNUZ. It
/// has no infinity and no negative zero. A tensor's codes stand for their values times 2^scale.
namespace tw::f143 {

inline constexpr float kLargest = 240;
inline constexpr std::uint8_t kNaN = 0x80;
/// For a tensor, and also for the sum of the two scales of a product.
inline constexpr int kLowestScale = -32;
inline constexpr int kHighestScale = 31;

/// Rounds to nearest, ties to even, and saturates. Has no branch, so that loops vectorise.
inline std::uint8_t encode(float value) {
  const auto bits = std::bit_cast<std::int32_t>(value);
  const std::int32_t magnitude = bits & 0x7FFFFFFF;
  constexpr auto kLargestBits = std::bit_cast<std::int32_t>(kLargest);
  const std::int32_t clipped = magnitude < kLargestBits ? magnitude : kLargestBits;
  // Floats from 2^13 are 2^-10 apart, as the subnormal codes are, so the addition rounds.
  const std::int32_t small =
      std::bit_cast<std::int32_t>(std::bit_cast<float>(clipped) + 0x1p13F) & 0xF;
  const std::int32_t normal = (clipped - (119 << 23) + 0x7FFFF + (clipped >> 20 & 1)) >> 20;
  const std::int32_t is_small = -static_cast<std::int32_t>(clipped < (120 << 23));
  const std::int32_t code = (small & is_small) | (normal & ~is_small);
  const std::int32_t with_sign = code | (code != 0 ? bits >> 24 & 0x80 : 0);
  return static_cast<std::uint8_t>(magnitude > 0x7F800000 ? kNaN : with_sign);
}

constexpr float decode(std::uint8_t code) {
  if (code == kNaN) return std::numeric_limits<float>::quiet_NaN();
  const std::uint32_t rest = code & 0x7FU;
  const float magnitude = rest < 8 ? static_cast<float>(rest) * 0x1p-10F
                                   : std::bit_cast<float>((rest << 20) + (119U << 23));
  return code > 0x7F ? -magnitude : magnitude;
}

/// The smallest scale at which the finite `largest` does not saturate. It may be out of range.
inline int scale_for(float largest) {
  if (largest == 0) return 0;
  const int exponent = std::ilogb(largest) - std::ilogb(kLargest);
  return largest > std::ldexp(kLargest, exponent) ? exponent + 1 : exponent;
}

}  // namespace tw::f143
