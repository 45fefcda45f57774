#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace tw {

inline constexpr float kLargestHalf = 65504.0F;
inline constexpr float kHalfOverflow = 65520.0F;  // Halfway to the next, if there were one.
inline constexpr float kSmallestNormalHalf = 0x1p-14F;
inline constexpr float kSmallestHalf = 0x1p-24F;
/// Below this a half has fewer than 7 of its 11 bits left, which counts as underflow.
inline constexpr float kHalfUnderflow = 0x1p-18F;

/// IEEE binary16. Not `_Float16`, which clang 14 lacks on x86.
struct Half {
  std::uint16_t bits = 0;

  Half() = default;

  /// Rounds to nearest, ties to even.
  explicit Half(float value) {
    const float magnitude = std::fabs(value);
    if (std::isnan(value)) {
      bits = 0x7E00;
    } else if (magnitude >= kHalfOverflow) {
      bits = 0x7C00;
    } else if (magnitude < kSmallestNormalHalf) {
      // Floats in [0.5, 1) are 2^-24 apart, as subnormal halves are, so the addition rounds.
      bits = std::bit_cast<std::uint32_t>(magnitude + 0.5F) & 0x7FF;
    } else {
      const auto wide = std::bit_cast<std::uint32_t>(magnitude) - (112U << 23);
      bits = (wide + 0xFFF + (wide >> 13 & 1)) >> 13;
    }
    if (std::signbit(value)) bits |= 0x8000;
  }

  explicit operator float() const {
    const std::uint32_t rest = bits & 0x7FFF;
    const float magnitude = rest < 0x400    ? static_cast<float>(rest) * kSmallestHalf
                            : rest < 0x7C00 ? std::bit_cast<float>((rest << 13) + (112U << 23))
                                            : std::bit_cast<float>(rest << 13 | 0x7F800000);
    return (bits & 0x8000) != 0 ? -magnitude : magnitude;
  }
};

/// Rounds once. The nearest float could be a tie between two halves where the double is not.
inline Half nearest_half(double value) {
  const auto near = static_cast<float>(value);
  const bool could_tie = (std::bit_cast<std::uint32_t>(near) & 0xFFF) == 0;
  if (near == value || !could_tie || !std::isfinite(near)) return Half(near);
  return Half(std::nextafter(near, value > near ? HUGE_VALF : -HUGE_VALF));
}

/// Whether a finite value would round to an infinite half.
inline bool overflows_half(float value) {
  return std::isfinite(value) && std::fabs(value) >= kHalfOverflow;
}

/// Whether a value is so small that rounding it to a half loses many of its digits.
inline bool underflows_half(float value) {
  return std::fabs(value) < kHalfUnderflow && static_cast<float>(Half(value)) != value;
}

/// For such a value: of the two halves around it, the one that it does not round to.
inline float farther_half(float value) {
  const auto nearest = static_cast<float>(Half(value));
  return nearest + std::copysign(kSmallestHalf, value - nearest);
}

/// Finite values beyond the range clip, as the IPU's do.
inline Half clipped_half(float value) {
  return Half(overflows_half(value) ? std::copysign(kLargestHalf, value) : value);
}

}  // namespace tw
