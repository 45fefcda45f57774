#pragma once

#include <cstdint>
#include <memory>
#include <new>
#include <span>

/// F32 kernels for the cpu target. A result depends only on its own row and column of the operands,
/// bit for bit, so a caller may cut the work into any tiles.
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

/// Uninitialised floats that start on a cache line.
class AlignedFloats {
 public:
  AlignedFloats() = default;
  explicit AlignedFloats(std::int64_t count)
      : data_(static_cast<float*>(operator new(count * sizeof(float), kAlignment))),
        count_(count) {}

  float* data() const { return data_.get(); }
  /// Makes room for `count` floats, and keeps nothing if it has to grow.
  float* at_least(std::int64_t count) {
    if (count > count_) {
      *this = {};
      *this = AlignedFloats(count);
    }
    return data();
  }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(float* data) const { operator delete(data, kAlignment); }
  };
  std::unique_ptr<float, Free> data_;
  std::int64_t count_ = 0;
};

/// The columns that `linear` computes at a time on this processor.
std::int64_t panel_width();

/// A right operand, stored in the order in which `linear` reads it on this processor.
class PackedMatrix {
 public:
  PackedMatrix(std::int64_t rows, std::int64_t columns, Matrix from);

  void unpack(MutableMatrix to) const;
  /// The panel that starts at this row and column, with the rows that `linear` takes in one pass.
  std::span<const float> panel(std::int64_t row, std::int64_t column) const;

 private:
  std::int64_t offset_of(std::int64_t row, std::int64_t column) const;

  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t depth_;
  std::int64_t width_;
  AlignedFloats values_;
};

enum class Activation : std::uint8_t { kNone, kRelu, kGeluErf, kGeluTanh, kGeluQuick };

/// out = activation(left x right + bias) + residual. The rows of the last three are dense.
struct Linear {
  std::int64_t rows;
  std::int64_t inner;
  std::int64_t columns;
  Matrix left;
  Matrix right = {};
  /// Instead of `right`: these columns, from a multiple of `panel_width` on.
  const PackedMatrix* packed = nullptr;
  std::int64_t first_packed_column = 0;
  const float* bias = nullptr;
  Activation activation = Activation::kNone;
  Matrix residual = {};
  MutableMatrix out;
};
void linear(const Linear& product);

/// out = softmax(scale * query x key' + mask) x value. A fully masked row gives zeros.
struct Head {
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t size;        // Of a query or key.
  std::int64_t value_size;  // Of a value or result.
  float scale;
  Matrix query;
  Matrix key;
  Matrix value;
  Matrix mask;  // [queries, keys], if any. Its row stride must be 0 or 1.
  MutableMatrix out;
};
void attend(const Head& head);

/// LayerNorm of dense rows.
struct RowNorm {
  std::int64_t rows;
  std::int64_t columns;
  float epsilon;
  Matrix x;
  const float* gain;
  const float* bias;
  MutableMatrix out;
};
void normalize_rows(const RowNorm& norm);

}  // namespace tw::kernels
