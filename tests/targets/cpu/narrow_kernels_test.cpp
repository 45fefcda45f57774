#include <cmath>

#include "kernels/instruction_sets.h"
#include "targets/cpu/kernels/paged.h"
#include "targets/cpu/kernels/product_parts.h"
#include "targets/cpu/kernels/reading.h"

namespace tw::kernels {
namespace {

using Values = std::vector<float>;

double relative_error(const Values& found, const Values& wanted) {
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    error += std::pow(found[i] - wanted[i], 2);
    size += std::pow(wanted[i], 2);
  }
  return std::sqrt(error / size);
}

class NarrowKernels : public test::OnEachInstructionSet {
 protected:
  static constexpr std::int64_t kInner = 1700;
  static constexpr std::int64_t kColumns = 53;
  static constexpr std::int64_t kRows = 21;

  Values normal(std::int64_t count) {
    Values values(count);
    rng_.fill_normal(values, 1);
    return values;
  }

  /// The first rows of tail(left x matrix + bias).
  Values product(const NarrowMatrix& matrix, std::int64_t rows, const Tail& tail = {}) const {
    Values out(rows * kColumns);
    linear({.rows = rows,
            .inner = kInner,
            .columns = kColumns,
            .left = {left_.data(), kInner},
            .narrow = &matrix,
            .bias = bias_.data(),
            .tail = tail,
            .out = {out.data(), kColumns}});
    return out;
  }
  Values exact_product(const Values& right) const {
    Values out;
    for (std::int64_t i = 0; i < kRows * kColumns; ++i) {
      double sum = bias_[i % kColumns];
      for (std::int64_t k = 0; k < kInner; ++k)
        sum += double{left_[i / kColumns * kInner + k]} * right[k * kColumns + i % kColumns];
      out.push_back(static_cast<float>(sum));
    }
    return out;
  }

  void expect_same_for_fewer_rows(const NarrowMatrix& matrix) const {
    for (const Tail& tail : {Tail(), Tail{.gain = left_.data(), .shift = bias_.data()}}) {
      const Values all = product(matrix, kRows, tail);
      for (const std::int64_t rows : {1, 2, 3, 5, 8, 9}) {
        EXPECT_EQ(product(matrix, rows, tail), Values(all.begin(), all.begin() + rows * kColumns))
            << rows;
      }
    }
  }

  Values left_ = normal(kRows * kInner);
  Values bias_ = normal(kColumns);
};

TEST_P(NarrowKernels, EachFormatIsAsNearAsItsBitsAllow) {
  using enum Packing;
  const Values right = normal(kInner * kColumns);
  // The error in the weights, and what the product adds to that.
  for (const auto& [format, rounding, arithmetic] : {std::tuple{kF16, 3e-4, 2e-6},
                                                     {kBF16, 2e-3, 2e-6},
                                                     {kBF16Pairs, 2e-3, 2e-3},
                                                     {kInt8, 5.2e-3, 6e-3},
                                                     {kInt4, 0.077, 6e-3},
                                                     {kMixedBytes, 0.018, 9e-3}}) {
    if (format == kBF16Pairs && !can_multiply_pairs()) continue;
    SCOPED_TRACE(static_cast<int>(format));
    NarrowMatrix matrix({format, kInner, kColumns});
    matrix.fill({0, kInner, 0, kColumns}, {right.data(), kColumns});
    Values held(right.size());
    matrix.unpack({held.data(), kColumns});
    EXPECT_LT(relative_error(held, right), rounding);
    EXPECT_LT(relative_error(product(matrix, kRows), exact_product(held)), arithmetic);
    expect_same_for_fewer_rows(matrix);
  }
}

TEST_P(NarrowKernels, AFilesCodesAreExactUnlessTheyMayRound) {
  using enum Packing;
  for (const auto& [format, block, vnni] : {std::tuple{kCodes4, 16, true},
                                            {kCodes8, 16, true},
                                            {kCodes4, 32, true},
                                            {kCodes4, 64, false},
                                            {kCodes8, 32, false},
                                            {kCodes8, 64, true}}) {
    const int codes = format == kCodes4 ? 16 : 256;
    const bool may_round = block > 16;
    allow_vnni(vnni);
    NarrowMatrix matrix({format, kInner, kColumns, block, true, 0, may_round});
    Values right(kInner * kColumns);
    for (std::int64_t n = 0; n < kColumns || n % panel_shape().width() != 0; ++n) {
      NarrowMatrix::Column column{{}, normal(matrix.blocks()), normal(matrix.blocks())};
      for (std::int64_t k = 0; k < matrix.blocks() * block; ++k) {
        const auto code = static_cast<float>(column.codes.emplace_back(rng_.integer(0, codes - 1)));
        if (n < kColumns && k < kInner)
          right[k * kColumns + n] = (code - column.zeros[k / block]) * column.scales[k / block];
      }
      matrix.set_column(n, column);
      EXPECT_EQ(matrix.column(n).codes, column.codes);
    }
    EXPECT_LT(relative_error(product(matrix, kRows), exact_product(right)),
              may_round ? 7e-3 : 2e-6);
    expect_same_for_fewer_rows(matrix);
  }
}

/// One value in a run becomes a whole run at its extreme, whose pairs would overflow 16 bits.
TEST_P(NarrowKernels, IntegerSumsDoNotSaturateWithOrWithoutVnni) {
  Values right(kInner * kColumns);
  for (std::int64_t i = 0; i < kRows * kInner; ++i) left_[i] = i % kInner % kScaleRun == 0 ? -3 : 0;
  for (std::int64_t k = 0; k < kInner; k += kScaleRun)
    std::fill_n(&right[k * kColumns], kColumns, 5.0F);
  for (const Packing format : {Packing::kInt8, Packing::kInt4}) {
    NarrowMatrix matrix({format, kInner, kColumns});
    matrix.fill({0, kInner, 0, kColumns}, {right.data(), kColumns});
    const Values found = product(matrix, kRows);
    EXPECT_LT(relative_error(found, exact_product(right)), 0.01);
    allow_vnni(false);
    EXPECT_EQ(product(matrix, kRows), found);
    expect_same_for_fewer_rows(matrix);
    allow_vnni(true);
  }
}

TEST_P(NarrowKernels, AFilesBytesAreExactEvenAtTheirExtremes) {
  constexpr float kLowest = -31;
  for (const auto& [largest, vnni] : {std::pair{64, false}, {128, false}, {128, true}}) {
    allow_vnni(vnni);
    Values right(kInner * kColumns);
    for (float& x : right)
      x = static_cast<float>(rng_.integer(0, 1) == 0 ? -largest
                                                     : rng_.integer(-largest, largest - 1));
    NarrowMatrix matrix({Packing::kBytes, kInner, kColumns});
    matrix.fill({0, kInner, 0, kColumns}, {right.data(), kColumns});
    matrix.set_zeros(Values(kColumns, 5));
    Values found(kRows * kColumns);
    linear({.rows = kRows,
            .inner = kInner,
            .columns = kColumns,
            .left = {left_.data(), kInner},
            .narrow = &matrix,
            .rounding = {{0.004F, kLowest}},
            .out = {found.data(), kColumns}});
    for (std::int64_t i = 0; i < kRows * kColumns; ++i) {
      double sum = 0;
      for (std::int64_t k = 0; k < kInner; ++k)
        sum += std::clamp(std::nearbyint(left_[i / kColumns * kInner + k] / 0.004F), kLowest,
                          kLowest + 255) *
               (right[k * kColumns + i % kColumns] - 5);
      ASSERT_EQ(found[i], static_cast<float>(sum)) << largest << " " << i;
    }
  }
}

Values exact_attention(const PagedQuery& query, const Values& keys, const Values& values,
                       const PagedHead& head, float cap) {
  std::vector<double> sums(head.value_size);
  double total = 0;
  for (std::int64_t key = query.first_key; key <= query.position; ++key) {
    double score = 0;
    for (std::int64_t i = 0; i < head.key_size; ++i)
      score += 0.3 * query.query[i] * keys[key * head.key_size + i];
    const double weight = std::exp(cap > 0 ? cap * std::tanh(score / cap) : score);
    total += weight;
    for (std::int64_t i = 0; i < head.value_size; ++i)
      sums[i] += weight * values[key * head.value_size + i];
  }
  Values result;
  for (const double sum : sums) result.push_back(static_cast<float>(sum / total));
  return result;
}

TEST_P(NarrowKernels, AttentionReadsOnlyTheKeysThatAQuerySees) {
  constexpr std::int64_t kTokens = 150;
  constexpr std::int64_t kQueries = 30;
  for (const auto& [is_narrow, cap] : {std::pair{false, 0.0F}, {false, 2.0F}, {true, 0.0F}}) {
    const PagedHead head{128, 21, 40, is_narrow};
    // What no token has written is NaN. The pages are in no order.
    std::vector<std::byte> memory(3 * (head.offset + head.bytes()), std::byte{0xFF});
    const std::array pages{&memory[memory.size() / 3], &memory[memory.size() / 3 * 2],
                           memory.data()};
    const Values keys = normal(kTokens * head.key_size);
    const Values values = normal(kTokens * head.value_size);
    for (std::int64_t i = 0; i < kTokens; ++i)
      append_to_page(head, pages[i / kPageTokens], i, &keys[i * head.key_size],
                     &values[i * head.value_size]);
    std::vector<Values> outs(kQueries, Values(head.value_size));
    std::vector<PagedQuery> queries;
    for (std::int64_t i = 0; i < kQueries; ++i) {
      const std::int64_t position = i == 0 ? kTokens - 1 : rng_.integer(0, kTokens - 1);
      queries.push_back(
          {&left_[i * head.key_size], outs[i].data(), i % 2 * rng_.integer(0, position), position});
    }
    attend_to_pages(head, pages, queries, 0.3F, cap);
    for (std::int64_t i = 0; i < kQueries; ++i) {
      const Values together = outs[i];
      EXPECT_LT(relative_error(together, exact_attention(queries[i], keys, values, head, cap)),
                is_narrow ? 1e-4 : 3e-6);
      attend_to_pages(head, pages, std::span(&queries[i], 1), 0.3F, cap);
      EXPECT_EQ(outs[i], together);
    }
  }
}

TEST_P(NarrowKernels, TheLargestIsTheFirstOfEquals) {
  for (const std::int64_t place : {0, 17, 50}) {
    Values values = normal(kColumns);
    values[3] = -std::numeric_limits<float>::infinity();
    values[place] = values.back() = 9;
    EXPECT_EQ(place_of_largest(values), place);
    values[place + 1] = std::nanf("");
    EXPECT_EQ(place_of_largest(values), std::nullopt);
  }
}

INSTANTIATE_TEST_SUITE_P(All, NarrowKernels, test::instruction_sets(),
                         test::name_of_instruction_set);

}  // namespace
}  // namespace tw::kernels
