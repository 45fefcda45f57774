#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/kernels.h"

namespace tw::kernels {

/// A matrix in F32, for the kernels that do too little work to need vector code of their own.
class FloatMatrix {
 public:
  FloatMatrix(std::int64_t rows, std::int64_t columns, float value = 0)
      : rows_(rows), columns_(columns), values_(rows * columns, value) {}
  FloatMatrix(DType dtype, std::int64_t rows, std::int64_t columns, const Input& from)
      : FloatMatrix(rows, columns) {
    convert_rows({dtype, rows, columns}, from,
                 {reinterpret_cast<std::byte*>(values_.data()), pitch(), true});
  }

  std::span<float> operator[](std::int64_t row) {
    return std::span(values_).subspan(row * columns_, columns_);
  }

  /// Rounds and saturates as `extent` says.
  void write(const Extent& extent, const Output& to) const {
    convert_rows({extent.dtype, rows_, columns_, extent.saturation},
                 {.data = reinterpret_cast<const std::byte*>(values_.data()),
                  .pitch = pitch(),
                  .wide = true},
                 to);
  }

 private:
  std::int64_t pitch() const { return columns_ * std::int64_t{sizeof(float)}; }

  std::int64_t rows_;
  std::int64_t columns_;
  std::vector<float> values_;
};

}  // namespace tw::kernels
