// The cpu target's kernels, against their definitions in double precision.

#include "targets/cpu/kernels/dense.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/instruction_sets.h"

namespace tw::kernels {
namespace {

using Dense = test::OnEachInstructionSet;
INSTANTIATE_TEST_SUITE_P(, Dense, test::instruction_sets(), test::name_of_instruction_set);

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr std::array kActivations{Function::kGeluErf, Function::kGeluTanh, Function::kGeluQuick,
                                  Function::kSilu};

/// A random matrix with a gap after each row, or column, which no kernel may touch.
class Grid {
 public:
  Grid(Rng& rng, std::int64_t rows, std::int64_t columns, bool by_columns = false)
      : rows_(rows), columns_(columns), values_((rows + 1) * (columns + 1), NAN) {
    matrix_ = by_columns ? MutableMatrix{values_.data(), 1, rows + 1}
                         : MutableMatrix{values_.data(), columns + 1, 1};
    for (std::int64_t i = 0; i < rows * columns; ++i)
      at(i / columns, i % columns) = 2 * rng.uniform() - 1;
  }
  Grid(const Grid&) = delete;
  Grid& operator=(const Grid&) = delete;

  float& at(std::int64_t row, std::int64_t column) const { return *matrix_.from(row, column).data; }
  Matrix in() const { return {matrix_.data, matrix_.row_stride, matrix_.column_stride}; }
  MutableMatrix out() const { return matrix_; }

  template <class Wanted>
  void expect(double tolerance, Wanted wanted) const {
    for (std::int64_t i = 0; i < rows_ * columns_; ++i) {
      ASSERT_NEAR(at(i / columns_, i % columns_), wanted(i / columns_, i % columns_), tolerance)
          << "at " << i << " of " << rows_ << " x " << columns_;
    }
    EXPECT_EQ(std::ranges::count_if(values_, [](float x) { return std::isnan(x); }),
              rows_ + columns_ + 1);
  }
  void expect_same(const Grid& other) const {
    expect(0, [&](std::int64_t row, std::int64_t column) { return other.at(row, column); });
  }

 private:
  std::int64_t rows_;
  std::int64_t columns_;
  std::vector<float> values_;
  MutableMatrix matrix_;
};

double activated(Function activation, double x) {
  switch (activation) {
    case Function::kGeluErf: return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case Function::kGeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Function::kGeluQuick: return x / (1 + std::exp(-1.702 * x));
    default: return x / (1 + std::exp(-x));
  }
}

TEST_P(Dense, LinearMatchesItsDefinition) {
  std::vector<std::array<std::int64_t, 3>> sizes{{203, 3, 5}, {2, 801, 50}, {1, 1, 1}};
  for (std::int64_t rows = 1; rows <= 25; ++rows)
    sizes.push_back({rows, rng_.integer(1, 20), rng_.integer(1, 100)});
  for (std::size_t i = 0; i < 2 * sizes.size(); ++i) {
    const std::int64_t rows = sizes[i / 2][0];
    const std::int64_t inner = sizes[i / 2][1];
    const std::int64_t columns = sizes[i / 2][2];
    const Grid left(rng_, rows, inner, i % 3 == 0);
    const Grid right(rng_, inner, columns, i % 7 < 3);
    const Grid bias(rng_, 1, columns);
    const Grid gain(rng_, 1, columns);
    const Grid shift(rng_, 1, columns);
    const Grid residual(rng_, rows, columns);
    const Grid out(rng_, rows, columns);
    PackedMatrix packed(inner, columns);
    packed.fill({0, inner, 0, columns}, right.in());
    const bool plain = i % 11 == 0;
    const bool normed = i % 5 < 2;
    const Tail tail{normed ? gain.in().data : nullptr, normed ? shift.in().data : nullptr,
                    residual.in(), true, 2};
    linear({.rows = rows,
            .inner = inner,
            .columns = columns,
            .left = left.in(),
            .right = right.in(),
            .packed = i % 2 == 0 ? &packed : nullptr,
            .bias = plain ? nullptr : bias.in().data,
            .tail = plain ? Tail() : tail,
            .out = out.out()});
    out.expect(3e-5, [&](std::int64_t row, std::int64_t column) {
      double sum = plain ? 0 : bias.at(0, column);
      for (std::int64_t k = 0; k < inner; ++k) sum += double{left.at(row, k)} * right.at(k, column);
      if (plain) return sum;
      if (normed) sum = sum * gain.at(0, column) + shift.at(0, column);
      return std::clamp(sum + residual.at(row, column), 0.0, 2.0);
    });
  }
}

TEST_P(Dense, ActivationsHoldOverTheWholeRange) {
  std::vector<float> x{-1e30F, -1e4F, 1e4F, 1e30F};
  for (int i = -1500; i <= 1500; ++i) x.push_back(static_cast<float>(i) / 100);
  x.push_back(NAN);
  std::vector<float> y(x.size());
  for (const Function activation : kActivations) {
    const Step step{activation, {Matrix{x.data()}}};
    apply_steps({&step, 1}, 1, std::ssize(x), {y.data()});
    for (std::size_t i = 0; i + 1 < x.size(); ++i)
      ASSERT_NEAR(y[i], activated(activation, x[i]), 4e-7 * std::max(1.0F, x[i])) << x[i];
    EXPECT_TRUE(std::isnan(y.back()));
  }
}

TEST_P(Dense, TilesOfAProductGiveTheSameBits) {
  const std::int64_t rows = 13;
  const std::int64_t inner = panel_shape().depth + 7;
  const std::int64_t width = panel_shape().width();
  const std::int64_t columns = 2 * width + 3;
  const Grid left(rng_, rows, inner);
  PackedMatrix packed(inner, columns);
  packed.fill({0, inner, 0, columns}, Grid(rng_, inner, columns).in());
  const auto multiply = [&](const Grid& out, std::int64_t height, std::int64_t step) {
    for (std::int64_t row = 0; row < rows; row += height) {
      for (std::int64_t column = 0; column < columns; column += step) {
        linear({.rows = std::min(height, rows - row),
                .inner = inner,
                .columns = std::min(step, columns - column),
                .left = left.in().from(row, 0),
                .packed = &packed,
                .first_packed_column = column,
                .out = out.out().from(row, column)});
      }
    }
  };
  const Grid whole(rng_, rows, columns);
  const Grid tiled(rng_, rows, columns);
  multiply(whole, rows, columns);
  multiply(tiled, 3, width);
  tiled.expect_same(whole);
}

TEST_P(Dense, UnpackingGivesBackAMatrixThatWasFilledInParts) {
  const std::int64_t depth = panel_shape().depth;
  const std::int64_t width = panel_shape().width();
  const Grid matrix(rng_, depth + 1, width + 1);
  PackedMatrix packed(depth + 1, width + 1);
  packed.fill({depth, 1, 0, width + 1}, matrix.in().from(depth, 0));
  packed.fill({0, depth, width, 1}, matrix.in().from(0, width));
  packed.fill({0, depth, 0, width}, matrix.in());
  const Grid again(rng_, depth + 1, width + 1, true);
  packed.unpack(again.out());
  again.expect_same(matrix);
}

/// One result of a head, by its definition.
double attended(const Head& h, std::int64_t query, std::int64_t column) {
  double weights = 0;
  double sum = 0;
  for (std::int64_t key = 0; key < h.keys; ++key) {
    double score = 0;
    for (std::int64_t k = 0; k < h.size; ++k)
      score += double{*h.query.from(query, k).data} * *h.key.from(key, k).data;
    const double mask = h.mask.data != nullptr ? *h.mask.from(query, key).data : 0;
    weights += std::exp(h.scale * score + mask);
    sum += std::exp(h.scale * score + mask) * *h.value.from(key, column).data;
  }
  return weights == 0 ? 0 : sum / weights;
}

TEST_P(Dense, AttentionMatchesItsDefinitionInAnyTiles) {
  for (int i = 0; i < 12; ++i) {
    const std::int64_t queries = rng_.integer(2, 40);
    const std::int64_t keys = rng_.integer(1, 27);
    const std::int64_t size = rng_.integer(1, 7);
    const std::int64_t value_size = rng_.integer(1, 14);
    const Grid query(rng_, queries, size);
    const Grid key(rng_, keys, size, i % 2 == 0);
    const Grid value(rng_, keys, value_size);
    const Grid mask(rng_, queries, keys, true);
    for (std::int64_t k = 0; k < keys; ++k) mask.at(1, k) = -kInfinity;
    mask.at(0, keys - 1) = -kInfinity;
    const std::array masks{Matrix{}, mask.in(), Matrix{mask.in().data, 0, mask.in().column_stride}};
    const Grid out(rng_, queries, value_size);
    const Head head{queries, keys,       size,     value_size, 5.5F,         true, false,    false,
                    {},      query.in(), key.in(), value.in(), masks[i % 3], {},   out.out()};
    attend(head);
    out.expect(5e-6, [&](auto row, auto column) { return attended(head, row, column); });

    Head last = head;
    const Grid alone(rng_, 1, value_size);
    last.queries = 1;
    last.query = head.query.from(queries - 1, 0);
    last.mask = head.mask.from(queries - 1, 0);
    last.out = alone.out();
    attend(last);
    alone.expect(0, [&](auto, auto column) { return out.at(queries - 1, column); });
  }
}

TEST_P(Dense, NormalizingSurvivesALargeMean) {
  for (const std::int64_t columns : {1, 7, 16, 65, 203}) {
    const Grid x(rng_, 3, columns);
    const Grid factors(rng_, 2, columns);
    const Grid out(rng_, 3, columns);
    for (std::int64_t k = 0; k < columns; ++k) x.at(1, k) += 300;
    normalize_rows({3, columns, 1e-5F, x.in(), &factors.at(0, 0), &factors.at(1, 0), out.out()});
    out.expect(2e-4, [&](std::int64_t row, std::int64_t column) {
      const auto count = static_cast<double>(columns);
      double mean = 0;
      double variance = 0;
      for (std::int64_t k = 0; k < columns; ++k) mean += x.at(row, k) / count;
      for (std::int64_t k = 0; k < columns; ++k)
        variance += std::pow(x.at(row, k) - mean, 2) / count;
      return (x.at(row, column) - mean) / std::sqrt(variance + 1e-5) * factors.at(0, column) +
             factors.at(1, column);
    });
  }
}

}  // namespace
}  // namespace tw::kernels
