#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>

#include "support/function.h"
#include "targets/cpu/kernels/coded_matrix.h"
#include "targets/cpu/kernels/matrix.h"
#include "targets/cpu/kernels/narrow_matrix.h"

/// F32 kernels for the cpu target. A result depends only on its own row and column of the operands,
/// bit for bit, so a caller may cut the work into any tiles.
namespace tw::kernels {

/// The commonest steps after a bias, which are done before the sums leave their registers: a batch
/// norm, an addend with dense rows, and then a clip.
struct Tail {
  const float* gain = nullptr;  // For each column. If there is one, there is a shift too.
  const float* shift = nullptr;
  Matrix addend = {};
  bool clips = false;  // From 0 to the ceiling.
  float ceiling = std::numeric_limits<float>::infinity();

  Tail from(std::int64_t row, std::int64_t column) const {
    const std::int64_t along = gain != nullptr ? column : 0;
    return {gain + along, shift + along, addend.data != nullptr ? addend.from(row, column) : addend,
            clips, ceiling};
  }
};

/// out = tail(left x right + bias).
struct Linear {
  std::int64_t rows;
  std::int64_t inner;
  std::int64_t columns;
  Matrix left;
  Matrix right = {};
  /// Instead of `right`: columns of one of these, from the start of a panel on.
  const PackedMatrix* packed = nullptr;
  const NarrowMatrix* narrow = nullptr;
  const CodedMatrix* coded = nullptr;
  std::int64_t first_packed_column = 0;
  /// Only for Packing::kBytes, as in graph::IntegerMatMul. The sums are multiplied by a row of
  /// scales.
  struct Rounding {
    float scale;
    float lowest;
  };
  std::optional<Rounding> rounding = {};
  Matrix scale = {};
  const float* bias = nullptr;
  Tail tail = {};
  MutableMatrix out;
};
void linear(const Linear& product);

/// One pointwise function. An operand has dense rows, or a column stride of 0. One with no data is
/// the result so far.
struct Step {
  Function function;
  std::array<Matrix, 3> operands = {};
};
/// Applies the steps in turn to `out`, which has dense rows.
void apply_steps(std::span<const Step> steps, std::int64_t rows, std::int64_t columns,
                 MutableMatrix out);

/// out = softmax(where(keep, scale * query x key', 0) + mask) x value.
struct Head {
  /// Query i is at key `past + i`. Keys further from that get -inf added. Negative is no limit.
  struct Window {
    std::int64_t past = 0;
    std::int64_t before = -1;
    std::int64_t after = -1;
  };

  std::int64_t queries;
  std::int64_t keys;
  std::int64_t size;        // Of a query or key.
  std::int64_t value_size;  // Of a value or result.
  float scale;
  bool guarded = false;          // Whether weights that would be NaN are zeros.
  bool zeros_if_hidden = false;  // For a query whose mask and window hide every key.
  bool in_pairs = false;         // Whether both products round their operands to bfloat16.
  Window window = {};
  Matrix query;
  Matrix key;
  Matrix value;
  Matrix mask;       // [queries, keys], if any. Its row stride must be 0 or 1.
  Matrix keep = {};  // Likewise.
  MutableMatrix out;
};
void attend(const Head& head);
/// Fewer queries than this take as long.
std::int64_t queries_at_once();

/// LayerNorm or RMSNorm of dense rows.
struct RowNorm {
  std::int64_t rows;
  std::int64_t columns;
  float epsilon;
  Matrix x;
  const float* gain;
  const float* bias;
  MutableMatrix out;
  bool centred = true;
  bool is_uniform = false;  // Whether the gain and the bias are one value each.
};
void normalize_rows(const RowNorm& norm);

}  // namespace tw::kernels
