#pragma once

#include <array>
#include <optional>

#include "kernels/kernels.h"
#include "targets/ipu21/target/window.h"

/// The simulator's kernels on the element orders and the FP8 format that only the IPU has.
namespace tw::kernels {

/// Operands stored as panels: strips of columns 32 bytes wide, each holding all the rows.
struct PanelProduct {
  DType dtype;
  std::int64_t rows;
  std::int64_t inner;        // A whole number of strips.
  std::int64_t columns;      // A multiple of 16.
  const std::byte* left;     // [rows, inner]
  const std::byte* right;    // [columns, inner]
  std::byte* out;            // [rows, columns]; F16 if the operands are FP8.
  int scale = 0;             // The sum of the scales of FP8 operands.
  bool wide_sums = false;    // F16 operands have an F32 result.
  std::int64_t padding = 0;  // The last this many columns of the result are zeros.
  Saturation* saturation = nullptr;
  /// For a convolution. `left` then has a row for each of its inputs, and `right` a matrix for each
  /// tap, with the inner values of one group.
  std::optional<ipu::Window> window = {};
};
/// An F16 running sum is rounded after each strip: 16 inner values of F16, or 32 of FP8.
/// A convolution's weights of minus zero are fillers, which only make up a panel or a patch. An
/// infinity or a NaN does not spread through them.
void gemm(const PanelProduct& product);

/// out[r, c] is the dot product of row r of `x` and row c of `weights`, summed in F32.
void dots(const Extent& extent, std::int64_t inner, const Input& x, const Input& weights,
          const Output& out);

/// Columns in strips `width` bytes wide, one after another. Each has `rows` rows.
struct Strips {
  std::byte* data;
  std::int64_t rows;
  std::int64_t width;
};
/// Fills whatever `extent` leaves of the strips with zeros. Returns the largest finite magnitude.
/// FP8 has no infinity, so only that counts as saturation, and overflows to NaN.
float cast_to_f143(const Extent& extent, const Input& x, int scale, const Strips& out);
void encode_f143(std::span<const float> values, int scale, std::uint8_t* codes);
/// What each code stands for.
std::array<float, 256> f143_values(int scale);
/// Among the finite values.
float largest_magnitude(std::span<const float> values);

/// The F16 values of FP8 codes.
void widen_f143(const Extent& extent, const Input& codes, int scale, const Output& out);

/// Writes the transpose of `x` as panels, with zeros that pad its columns to a multiple of 16.
void pack_transposed(const Extent& extent, const Input& x, std::byte* out);

}  // namespace tw::kernels
