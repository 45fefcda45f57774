#pragma once

#include <cstdint>

namespace tw::kernels {

/// Element (i, j) is `data[i * row_stride + j * column_stride]`.
template <class T>
struct MatrixOf {
  T* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;

  MatrixOf from(std::int64_t row, std::int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  MatrixOf transposed() const { return {data, column_stride, row_stride}; }
};
using Matrix = MatrixOf<const float>;
using MutableMatrix = MatrixOf<float>;

void copy(std::int64_t rows, std::int64_t columns, Matrix from, MutableMatrix to);

// These convert as Cast does. The bytes have dense rows or dense columns.
void copy_from_bytes(std::int64_t rows, std::int64_t columns, MatrixOf<const std::uint8_t> from,
                     bool is_signed, MutableMatrix to);
void copy_to_bytes(std::int64_t rows, std::int64_t columns, Matrix from, MatrixOf<std::uint8_t> to);

}  // namespace tw::kernels
