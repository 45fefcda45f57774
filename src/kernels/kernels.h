#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "support/function.h"
#include "support/tensor.h"

/// Vectorised host kernels on F32 or F16 data. They compute in F32; an F16 result is rounded to
/// nearest even, and a finite one clips at the largest half instead of overflowing.
namespace tw::kernels {

/// What becomes of values that are out of the range of F16 or FP8, and whether there were any.
struct Saturation {
  /// Instead of clipping, overflow as IEEE 754 does. That shows what depends on a clipped value.
  bool overflows = false;
  /// Round a value that underflows F16 the wrong way. That shows what depends on its lost digits.
  bool misrounds = false;
  bool happened = false;  // Whether any was too large.
  std::int64_t underflows = 0;
};

/// Rows in memory, `pitch` bytes apart. A pitch of zero repeats one row.
struct Input {
  const std::byte* data = nullptr;  // Null if every element is `scalar`.
  std::int64_t pitch = 0;
  bool one_per_row = false;  // Each row holds one value, used for all its columns.
  float scalar = 0;
  bool wide = false;  // It is F32, whatever the kernel's type.
};

/// Each row is written in full: its values, then zeros up to `pitch`.
struct Output {
  std::byte* data;
  std::int64_t pitch;
  bool wide = false;
};

struct Extent {
  DType dtype;
  std::int64_t rows;
  std::int64_t columns;
  Saturation* saturation = nullptr;
};

/// Between F16 and F32: one of the two is wide.
void convert_rows(const Extent& extent, const Input& x, const Output& out);
/// out[r, j] = x[r, indices[r, j]], where rows of `x` are `width` long. Indices are F32. One that
/// is out of range gives NaN.
void select(const Extent& extent, const Input& x, std::int64_t width, const Input& indices,
            const Output& out);
void running_sums(const Extent& extent, const Input& x, const Output& out);

void pointwise(Function function, const Extent& extent, std::span<const Input> in,
               const Output& out);
void bias_gelu(Function gelu, const Extent& extent, const Input& x, const Input& bias,
               const Output& out);

/// Mean and variance stay in F32. In F16 the normalised value is rounded before gain and bias.
void layer_norm(const Extent& extent, const Input& x, const Input& gain, const Input& bias,
                float epsilon, const Output& out);

/// A row's part in a LayerNorm, where the row is split across tiles.
struct Moments {
  float count;
  float mean;
  float centered_squares;
  float unused;  // Keeps each one a whole number of 8-byte words.
};
void moments(const Extent& extent, const Input& x, const Output& out);
/// layer_norm on part of each row, given the Moments of all `parts` of it.
void apply_moments(const Extent& extent, const Input& x, const Input& gain, const Input& bias,
                   const Input& moments, std::int64_t parts, float epsilon, const Output& out);

/// The same without a mean or a bias. With no `parts`, the rows are whole.
void rms_norm(const Extent& extent, const Input& x, const Input& gain, const Input& moments,
              std::int64_t parts, float epsilon, const Output& out);

/// exp(scale * x + mask - the row's maximum), not yet divided by `sums`, which are F32.
void softmax(const Extent& extent, const Input& x, const Input& mask, float scale, BadRows bad_rows,
             const Output& out, const Output& sums);
/// Divides each row by its F32 sum. A sum of zero, from a row that Softmax has zeroed, gives zeros.
void normalize(const Extent& extent, const Input& x, const Input& sums, const Output& out);

void row_sum(const Extent& extent, const Input& x, float scale, const Output& out);
void row_max(const Extent& extent, const Input& x, const Output& out);

/// Adds the rows one after another, rounding after each.
void sum_partials(const Extent& extent, const Input& partials, const Output& out);

}  // namespace tw::kernels
