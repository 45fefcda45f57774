#include "support/agreement.h"

#include "helpers.h"

namespace tw {
namespace {

std::string verdict(const std::vector<double>& found, const std::vector<double>& wanted,
                    double min_cosine = 0.999, DType dtype = DType::kF64, std::int64_t rows = 1) {
  const TensorType type{dtype, {rows, std::ssize(found) / rows}};
  const Agreement agreement = compare(Tensor::from(type, found), Tensor::from(type, wanted));
  EXPECT_EQ(agreement.loss() > 1 - min_cosine, agreement.shortfall(min_cosine).has_value());
  return agreement.shortfall(min_cosine).value_or("fine");
}

TEST(Agreement, SeesScaleAtAnySize) {
  for (const double size : {1e-300, 1.0, 1e300}) {
    EXPECT_EQ(verdict({3.13 * size, 4.17 * size}, {3 * size, 4 * size}), "fine");
    EXPECT_EQ(verdict({3.15 * size, 4.2 * size}, {3 * size, 4 * size}),
              "has a relative error of 0.05, but may have 0.0447");
  }
  EXPECT_THAT(verdict({65504}, {1e6}), testing::HasSubstr("relative error of 0.934"));
  EXPECT_EQ(verdict({0, 0}, {0, 0}), "fine");
  EXPECT_NE(verdict({0, 1e-9}, {0, 0}), "fine");
}

TEST(Agreement, FindsOneWrongRowAmongThousands) {
  const std::vector<double> wanted(8000, 1);
  std::vector<double> found = wanted;
  found[2468] = found[2469] = 1.17;
  EXPECT_EQ(verdict(found, wanted, 0.999, DType::kF64, 4000), "fine");
  found[2468] = found[2469] = 1.19;
  EXPECT_EQ(verdict(found, wanted, 0.999, DType::kF64, 4000),
            "has a relative error of 0.19 in row 1234, but a row may have 0.179");
}

TEST(Agreement, JudgesASmallRowByTheOthers) {
  EXPECT_EQ(verdict({1, 1, 1e-3, 0}, {1, 1, 1e-9, 0}, 0.999, DType::kF64, 2), "fine");
}

TEST(Agreement, NeedsNaNAndInfinitiesInTheSamePlaces) {
  EXPECT_EQ(verdict({NAN, -INFINITY, 1}, {NAN, -INFINITY, 1.01}), "fine");
  EXPECT_EQ(verdict({1, 65504}, {1, INFINITY}), "has 65504 at position 1, but needs inf");
  EXPECT_NE(verdict({INFINITY}, {-INFINITY}), "fine");
  EXPECT_NE(verdict({NAN, 1}, {1, NAN}), "fine");
}

TEST(Agreement, NeedsIntegersAndBooleansEqual) {
  const auto integers = [](std::int64_t last) {
    return Tensor::from({DType::kI64, {2}}, Shape{5, last});
  };
  EXPECT_TRUE(compare(integers((1LL << 60) + 1), integers(1LL << 60)).shortfall(0.5));
  EXPECT_FALSE(compare(integers(1LL << 60), integers(1LL << 60)).shortfall(1));
  const std::vector<double> wanted(5000, 1);
  std::vector<double> found = wanted;
  found[7] = 0;
  EXPECT_EQ(verdict(found, wanted, 0.9, DType::kBool), "has 0 at position 7, but needs 1");
}

}  // namespace
}  // namespace tw
