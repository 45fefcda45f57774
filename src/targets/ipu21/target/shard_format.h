#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "support/arithmetic.h"
#include "support/tensor.h"

namespace tw::ipu {

/// On the device every tensor is a stack of matrices, indexed [matrix, row, column].
using Index3 = std::array<std::int64_t, 3>;
enum Axis : std::uint8_t { kMatrix, kRow, kColumn };

/// Packages store these numbers: append only.
enum class Order : std::uint8_t {
  kRows,     // Row-major, each row padded to 8 bytes. What vector kernels use.
  kPanels,   // Columns in panels 32 bytes wide, one panel after another. A GEMM's left operand.
  kOutput,   // Panels, with columns padded to 16. A GEMM's result.
  kWeights,  // Panels, with rows padded to 16. A GEMM's right operand, transposed.
};
inline constexpr int kOrderCount = static_cast<int>(Order::kWeights) + 1;

inline constexpr int kPanelBytes = 32;
/// The output columns of one weight panel.
inline constexpr int kPanelColumns = 16;
/// What the matrix unit loads at a time.
inline constexpr int kWeightPanelBytes = kPanelColumns * kPanelBytes;
inline constexpr int kVectorAlignment = 8;

/// How one tile stores a block of a tensor.
struct ShardFormat {
  DType dtype;
  Order order;
  Index3 extent;

  std::int64_t element_bytes() const {
    return dtype == DType::kF8 ? 1 : dtype == DType::kF16 ? 2 : 4;
  }
  std::int64_t padded_rows() const {
    return order == Order::kWeights ? round_up(extent[kRow], kPanelColumns) : extent[kRow];
  }
  std::int64_t padded_columns() const {
    const std::int64_t bytes = order == Order::kRows ? kVectorAlignment : kPanelBytes;
    return round_up(extent[kColumn],
                    order == Order::kOutput ? kPanelColumns : bytes / element_bytes());
  }
  /// Columns that lie side by side in memory.
  std::int64_t strip_columns() const {
    return order == Order::kRows ? padded_columns() : kPanelBytes / element_bytes();
  }
  std::int64_t pitch() const { return strip_columns() * element_bytes(); }
  std::int64_t matrix_bytes() const { return padded_rows() * padded_columns() * element_bytes(); }
  std::int64_t bytes() const { return extent[kMatrix] * matrix_bytes(); }

  std::int64_t offset(const Index3& at) const {
    const std::int64_t strip = strip_columns();
    return at[kMatrix] * matrix_bytes() +
           (at[kColumn] / strip * padded_rows() + at[kRow]) * pitch() +
           at[kColumn] % strip * element_bytes();
  }
};

/// Copies the block at `origin` of a dense tensor of `shape` into a shard, with zero padding.
void write_shard(const Tensor& dense, const Index3& shape, const Index3& origin,
                 const ShardFormat& format, std::span<std::byte> shard);
/// The inverse of write_shard.
void read_shard(std::span<const std::byte> shard, const ShardFormat& format, const Index3& origin,
                const Index3& shape, Tensor& dense);

/// Stores one matrix in another order, with zero padding.
void reorder(const ShardFormat& format, const std::byte* from, Order order, std::byte* to);

/// The type of everything but the operands of products, and so of their results.
constexpr DType vector_type(DType precision) {
  return precision == DType::kF8 ? DType::kF16 : precision;
}

/// A tensor in the device's arithmetic: booleans as 0 and 1, and finite values kept finite
/// by clipping.
Tensor to_device_type(const Tensor& tensor, DType dtype);

}  // namespace tw::ipu
