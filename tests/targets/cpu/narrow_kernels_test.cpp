#include <cmath>

#include "formats/onnx_codes.h"
#include "formats/table.h"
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
  static constexpr std::int64_t kInner = 850;
  static constexpr std::int64_t kColumns = 53;
  static constexpr std::int64_t kRows = 21;

  Values normal(std::int64_t count) {
    Values values(count);
    rng_.fill_normal(values, 1);
    return values;
  }

  void TearDown() override {
    allow_byte_dot(true);
    OnEachInstructionSet::TearDown();
  }

  struct Right {
    const NarrowMatrix* narrow = nullptr;
    const CodedMatrix* coded = nullptr;
  };

  /// With random fields, of which the floats are near 1. Codes are random too, unless one is given.
  formats::Coded random_blocks(const formats::WeightFormat& format, std::optional<int> byte = {}) {
    const std::int64_t size = format.blocks_in(kInner) * format.block_bytes;
    std::vector<std::uint8_t> bytes(kColumns * size);
    std::vector<std::uint8_t> codes(format.block_weights);
    std::vector<std::uint32_t> fields(format.fields());
    const auto is_usual = [&](std::uint8_t* block) {
      format.unpack(format, block, {codes.data(), fields.data()});
      const auto [scale, min] = scale_of(format, fields.data(), 0);
      return std::fabs(scale) > 1e-3F && std::fabs(scale) < 1 && std::fabs(min) < 1 &&
             (!format.coding.has_min || std::fabs(min) > 1e-3F);
    };
    for (std::uint8_t* block = bytes.data(); block < &bytes.back(); block += format.block_bytes) {
      for (std::uint8_t& each : std::span(block, format.block_bytes)) each = rng_.next();
      while (!is_usual(block)) block[rng_.integer(0, format.block_bytes - 1)] = rng_.next();
      if (byte) std::fill_n(block + format.block_bytes - 16, 16, *byte);
    }
    return {format, kColumns, kInner,
            [=](std::int64_t first, std::int64_t count, std::uint8_t* to) {
              std::copy_n(&bytes[first * size], count * size, to);
            }};
  }
  /// [inner, columns]
  static Values values_of(const formats::Coded& matrix) {
    return read_strided(as_tensor(matrix), transposed({kColumns, kInner}, {1, 0})).to<float>();
  }
  static formats::Part part_of(const Values& right, DType dtype = DType::kF32) {
    return {Tensor::from({dtype, {kInner, kColumns}}, right), {{kInner, kColumns}, {kColumns, 1}}};
  }

  /// The first rows of tail(left x matrix + bias).
  Values product(const Right& matrix, std::int64_t rows, const Tail& tail = {}) const {
    Values out(rows * kColumns);
    linear({.rows = rows,
            .inner = kInner,
            .columns = kColumns,
            .left = {left_.data(), kInner},
            .narrow = matrix.narrow,
            .coded = matrix.coded,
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

  void expect_same_for_fewer_rows(const Right& matrix) const {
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

TEST_P(NarrowKernels, SixteenBitsAreAsNearAsTheyAllow) {
  using enum Packing;
  const Values right = normal(kInner * kColumns);
  // The error in the weights, and what the product adds to that.
  for (const auto& [packing, rounding, arithmetic] :
       {std::tuple{kF16, 3e-4, 2e-6}, {kBF16, 2e-3, 2e-6}, {kBF16Pairs, 2e-3, 2e-3}}) {
    if (packing == kBF16Pairs && !can_multiply_pairs()) continue;
    SCOPED_TRACE(static_cast<int>(packing));
    NarrowMatrix matrix({packing, kInner, kColumns});
    matrix.fill({0, kInner, 0, kColumns}, {right.data(), kColumns});
    Values held(right.size());
    matrix.unpack({held.data(), kColumns});
    EXPECT_LT(relative_error(held, right), rounding);
    EXPECT_LT(relative_error(product({&matrix}, kRows), exact_product(held)), arithmetic);
    expect_same_for_fewer_rows({&matrix});
  }
}

TEST_P(NarrowKernels, EveryFormatInTheTableIsMultipliedAsItDecodes) {
  for (const formats::WeightFormat& format : formats::kFormats) {
    if (format.is_float() || format.coding.has_row_scale) continue;
    SCOPED_TRACE(fmt::format("{} of {} bytes", format.name, format.block_bytes));
    formats::Coded weights = random_blocks(format);
    if (format.coding.is_mixed) weights.balance = normal(round_up(kInner, formats::kMixedRun));
    const Values exact = exact_product(values_of(weights));
    for (const bool rounds_left : {true, format.coding.is_mixed}) {
      CodedMatrix matrix(format, kInner, kColumns, rounds_left);
      matrix.fill(weights);
      const Values found = product({nullptr, &matrix}, kRows);
      EXPECT_LT(relative_error(found, exact), rounds_left ? 8e-3 : 2e-6);
      expect_same_for_fewer_rows({nullptr, &matrix});
      allow_byte_dot(false);
      EXPECT_EQ(product({nullptr, &matrix}, kRows), found);
      allow_byte_dot(true);

      formats::UnpackedRows last;
      weights.unpack(kColumns - 1, 1, last);
      EXPECT_EQ(matrix.codes_of(kColumns - 1), last.codes);
    }
  }
}

/// Runs of the largest levels times the largest bytes, whose pairs would overflow 16 bits.
TEST_P(NarrowKernels, IntegerSumsDoNotSaturateWithoutTheDotProduct) {
  allow_byte_dot(false);
  std::ranges::fill(left_, -3);
  for (const auto& [type, byte] : {std::pair{8, 0x7F}, {8, 0x80}, {20, 0xFF}, {20, 0}}) {
    const formats::Coded weights = random_blocks(*formats::format_of_gguf_type(type), byte);
    CodedMatrix matrix(weights.format, kInner, kColumns, true);
    matrix.fill(weights);
    EXPECT_LT(relative_error(product({nullptr, &matrix}, kRows), exact_product(values_of(weights))),
              1e-5);
  }
}

TEST_P(NarrowKernels, BytesWithAScaleForEachColumnAreTheSameWithoutTheDotProduct) {
  const formats::Source source{{}, {}, kInner, {part_of(normal(kInner * kColumns))}};
  const formats::Coded weights = formats::Quantizer{DType::kI8}.coded(source);
  NarrowMatrix matrix({Packing::kMixedBytes, kInner, kColumns});
  matrix.fill(weights);
  for (const bool has_dot : {true, false}) {
    allow_byte_dot(has_dot);  // Without it, the activations may have 7 bits.
    EXPECT_LT(relative_error(product({&matrix}, kRows), exact_product(values_of(weights))),
              has_byte_dot() ? 9e-3 : 0.018);
    expect_same_for_fewer_rows({&matrix});
  }
}

TEST_P(NarrowKernels, AFilesBytesAreExactEvenAtTheirExtremes) {
  constexpr float kLowest = -31;
  for (const auto& [largest, has_dot] : {std::pair{64, false}, {128, false}, {128, true}}) {
    allow_byte_dot(has_dot);
    Values right(kInner * kColumns);
    for (float& x : right)
      x = static_cast<float>(rng_.integer(0, 1) == 0 ? -largest
                                                     : rng_.integer(-largest, largest - 1));
    NarrowMatrix matrix({Packing::kBytes, kInner, kColumns});
    matrix.fill(formats::byte_matrix(part_of(right, DType::kI8)));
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
  for (const auto& [bits, size, cap] : {std::tuple{32, 21, 0.0F},
                                        {32, 21, 2.0F},
                                        {16, 21, 0.0F},
                                        {8, 21, 0.0F},
                                        {8, 48, 2.0F},
                                        {8, 128, 0.0F}}) {
    const PagedHead head{128, size, 40, bits};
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
                bits == 8    ? 0.04
                : bits == 16 ? 1e-4
                             : 3e-6);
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
