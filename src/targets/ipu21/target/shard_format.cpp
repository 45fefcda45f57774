#include "targets/ipu21/target/shard_format.h"

#include <algorithm>
#include <cstring>

namespace tw::ipu {
namespace {

/// Calls `visit(dense offset, shard offset, bytes)` for each contiguous piece.
template <class Visit>
void for_each_piece(const ShardFormat& format, const Index3& origin, const Index3& shape,
                    Visit visit) {
  const std::int64_t size = format.element_bytes();
  const std::int64_t strip = format.strip_columns();
  for (std::int64_t m = 0; m < format.extent[kMatrix]; ++m) {
    for (std::int64_t c = 0; c < format.extent[kColumn]; c += strip) {
      const std::int64_t first =
          ((origin[kMatrix] + m) * shape[kRow] + origin[kRow]) * shape[kColumn] + origin[kColumn] +
          c;
      const std::int64_t start = format.offset({m, 0, c});
      const std::int64_t pitch = format.pitch();
      for (std::int64_t r = 0; r < format.extent[kRow]; ++r) {
        visit((first + r * shape[kColumn]) * size, start + r * pitch,
              std::min(strip, format.extent[kColumn] - c) * size);
      }
    }
  }
}

}  // namespace

void write_shard(const Tensor& dense, const Index3& shape, const Index3& origin,
                 const ShardFormat& format, std::span<std::byte> shard) {
  std::ranges::fill(shard, std::byte{0});
  for_each_piece(format, origin, shape,
                 [&](std::int64_t from, std::int64_t to, std::int64_t bytes) {
                   std::memcpy(&shard[to], &dense.bytes()[from], bytes);
                 });
}

void read_shard(std::span<const std::byte> shard, const ShardFormat& format, const Index3& origin,
                const Index3& shape, Tensor& dense) {
  for_each_piece(format, origin, shape,
                 [&](std::int64_t to, std::int64_t from, std::int64_t bytes) {
                   std::memcpy(&dense.mutable_span<std::byte>()[to], &shard[from], bytes);
                 });
}

void reorder(const ShardFormat& format, const std::byte* from, Order order, std::byte* to) {
  const ShardFormat result{format.dtype, order, format.extent};
  const auto [one, rows, columns] = format.extent;
  const std::int64_t strip = kPanelBytes / format.element_bytes();
  std::fill_n(to, result.bytes(), std::byte{0});
  for (std::int64_t column = 0; column < columns; column += strip) {
    const std::byte* source = from + format.offset({0, 0, column});
    std::byte* target = to + result.offset({0, 0, column});
    const std::int64_t bytes = std::min(strip, columns - column) * format.element_bytes();
    for (std::int64_t row = 0; row < rows; ++row)
      std::memcpy(target + row * result.pitch(), source + row * format.pitch(), bytes);
  }
}

Tensor to_device_type(const Tensor& tensor, DType dtype) {
  if (dtype != DType::kF16 || tensor.dtype() == dtype) return tensor.cast(dtype);
  const Tensor wide = tensor.cast(DType::kF32);
  Tensor result({dtype, tensor.shape()});
  std::ranges::transform(wide.span<float>(), result.mutable_span<Half>().begin(), clipped_half);
  return result;
}

}  // namespace tw::ipu
