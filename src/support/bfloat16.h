#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace tw {

inline constexpr float kLargestBFloat16 = 0x1.FEp127F;

/// The upper half of a float32.
struct BFloat16 {
  std::uint16_t bits = 0;

  BFloat16() = default;

  /// Rounds once, to nearest, ties to even.
  explicit BFloat16(double value) {
    const auto near = static_cast<float>(value);
    auto wide = std::bit_cast<std::uint32_t>(near);
    // The nearest float could be a tie where the double is not.
    if ((wide & 0xFFFF) == 0x8000 && near != value)
      wide += std::fabs(value) > std::fabs(near) ? 1 : -1;
    bits = std::isnan(value) ? 0x7FC0 : (wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
  }

  explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

}  // namespace tw
