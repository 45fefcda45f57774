#pragma once

#include <optional>
#include <vector>

#include "formats/quantizer.h"
#include "targets/cuda/arguments.h"

namespace tw::gpu {

/// Where a PackedMatrix is on the device, and how to read it.
struct MatrixAt {
  std::byte* data = nullptr;
  Packing packing = Packing::kF32;
  std::int64_t columns = 0;
  std::int64_t blocks = 0;  // In a strip.
  Decoding decoding = {};

  std::int64_t strip_bytes() const { return blocks * block_bytes(packing); }
};

/// [inner, count] in float32: some columns as a PackedMatrix has them, before it rounds to 16 bits.
Tensor values_of(const formats::Source& source, const formats::Quantizer& quantizer,
                 std::int64_t first, std::int64_t count);

/// A product's constant right operand, as the kernels read it. Float16 values and scales are stored
/// times a power of two that brings the largest near the top of their range.
class PackedMatrix {
 public:
  PackedMatrix(const formats::Source& source, const formats::Quantizer& quantizer);

  Packing packing() const { return layout_.packing; }
  std::int64_t columns() const { return layout_.columns; }

  /// The strips, and then any balance. For kF32 it is a dense matrix.
  std::vector<std::byte> bytes() const;
  /// Once those are there.
  MatrixAt at(std::byte* address) const;

 private:
  /// Calls `visit(first column, columns)` for each strip, on all threads.
  void for_each_strip(const std::function<void(std::int64_t, std::int64_t)>& visit) const;
  /// As [count, inner].
  std::vector<float> read_columns(std::int64_t first, std::int64_t count) const;
  float largest_in_strip(std::int64_t first, std::int64_t count) const;
  void pack_floats(std::int64_t first, std::int64_t count, std::byte* strip) const;
  void pack_codes(std::int64_t first, std::int64_t count, std::byte* strip) const;

  std::int64_t inner_;
  // It has one of these, in memory.
  std::optional<formats::Coded> coded_;
  std::optional<formats::Part> floats_;
  MatrixAt layout_;
};

}  // namespace tw::gpu
