#pragma once

#include <cstdint>
#include <optional>

#include "support/function.h"
#include "support/windows.h"
#include "targets/cpu/kernels/matrix.h"
#include "targets/cpu/kernels/narrow_matrix.h"

/// F32 kernels for the cpu target. A result depends only on its own row and column of the operands,
/// bit for bit, so a caller may cut the work into any tiles.
namespace tw::kernels {

enum class Activation : std::uint8_t {
  kNone,
  kRelu,
  kGeluErf,
  kGeluTanh,
  kGeluQuick,
  kSilu,
  kHardSwish,
  kClip,       // From 0 to the parameter.
  kLeakyRelu,  // The parameter is the slope.
};

/// out = activation((left x right + bias) * gain + addends) * gate + residual. All from the bias on
/// have dense rows, and may be absent.
struct Linear {
  std::int64_t rows;
  std::int64_t inner;
  std::int64_t columns;
  Matrix left;
  /// With these, `left` is an image with dense rows, and stands for the matrix of its windows.
  const Windows* windows = nullptr;
  /// With this too, each column reads only its own channel. `right`, if any, is [taps, columns].
  std::optional<Reduction> by_channel = {};
  Matrix right = {};
  /// Instead of `right`: columns of one of these, from the start of a panel on.
  const PackedMatrix* packed = nullptr;
  const NarrowMatrix* narrow = nullptr;
  std::int64_t first_packed_column = 0;
  /// Only for Format::kBytes, as in graph::IntegerMatMul. The sums are multiplied by a row of
  /// scales.
  struct Rounding {
    float scale;
    float lowest;
  };
  std::optional<Rounding> rounding = {};
  Matrix scale = {};
  const float* bias = nullptr;
  Matrix gain = {};
  std::array<Matrix, 2> addends = {};
  Activation activation = Activation::kNone;
  float parameter = 0;
  Matrix gate = {};
  Matrix residual = {};
  MutableMatrix out;
};
void linear(const Linear& product);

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
};
void normalize_rows(const RowNorm& norm);

}  // namespace tw::kernels
