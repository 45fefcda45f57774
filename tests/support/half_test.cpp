#include "support/half.h"

#include <gtest/gtest.h>

namespace tw {
namespace {

/// The value of a positive finite half, from the definition of the format.
float by_definition(int bits) {
  const int exponent = bits >> 10;
  const auto fraction = static_cast<float>(bits & 1023);
  return exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
}

TEST(Half, ConvertsEveryValueAndRoundsEveryTieToEven) {
  for (int bits = 0; bits < 0x7C00; ++bits) {
    const float value = by_definition(bits);
    ASSERT_EQ(Half(value).bits, bits);
    ASSERT_EQ(static_cast<float>(Half(-value)), -value);
    const float tie = (value + by_definition(bits + 1)) / 2;
    ASSERT_EQ(Half(tie).bits, bits + bits % 2);
    ASSERT_EQ(Half(std::nextafter(tie, 0.0F)).bits, bits);
    ASSERT_EQ(Half(std::nextafter(tie, 1e9F)).bits, bits + 1);
    ASSERT_EQ(nearest_half(std::nextafter(double{tie}, 0.0)).bits, bits);
    ASSERT_EQ(nearest_half(std::nextafter(double{tie}, 1e9)).bits, bits + 1);
  }
}

TEST(Half, ClipsOnlyFiniteValues) {
  EXPECT_EQ(static_cast<float>(clipped_half(-3.4e38F)), -65504);
  EXPECT_EQ(static_cast<float>(clipped_half(-INFINITY)), -INFINITY);
  EXPECT_TRUE(std::isnan(static_cast<float>(clipped_half(NAN))));
}

}  // namespace
}  // namespace tw
