#pragma once

#include <functional>
#include <vector>

#include "formats/format.h"
#include "support/tensor.h"

namespace tw::formats {

/// Some rows of a coded matrix, in whole blocks.
struct UnpackedRows {
  std::vector<std::uint8_t> codes;
  std::vector<std::uint32_t> fields;
  std::int64_t codes_in_row = 0;
  std::int64_t fields_in_row = 0;
};

/// In a group, weight = scale * (level - offset) - min.
struct GroupScale {
  float scale;
  float min;
};
/// `fields` are those of a row.
GroupScale scale_of(const WeightFormat& format, const std::uint32_t* fields, std::int64_t group);

/// A matrix in a format of integers. It holds no weights: its blocks are read, or made, when some
/// are asked for. Any thread may do that.
struct Coded {
  WeightFormat format;
  std::int64_t outputs;
  std::int64_t inputs;
  /// Writes the blocks of some rows.
  std::function<void(std::int64_t first, std::int64_t count, std::uint8_t* to)> read;
  /// Empty, or what each input has to be multiplied by before it is mixed. The weights were divided
  /// by it, so that those of large inputs are rounded more finely. It is padded to whole blocks.
  std::vector<float> balance = {};

  std::int64_t row_bytes() const { return format.blocks_in(inputs) * format.block_bytes; }
  void unpack(std::int64_t first, std::int64_t count, UnpackedRows& to) const;
  /// The values that some rows stand for, [count, inputs]. Tests hold the kernels to these.
  void decode(std::int64_t first, std::int64_t count, float* to) const;
  Coded rows(std::int64_t first, std::int64_t count) const;
};

/// The float32 tensor [outputs, inputs] of its values, which are decoded when they are read.
Tensor as_tensor(Coded matrix);
/// What such a tensor was made from, and otherwise null.
const Coded* coded_in(const Tensor& tensor);

}  // namespace tw::formats
