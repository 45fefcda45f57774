#pragma once

#include <optional>
#include <vector>

#include "graph/operators.h"
#include "targets/cuda/arguments.h"

namespace tw::gpu {

/// A product's constant right operand, as a format holds it. Float16 values and scales are stored
/// times a power of two that brings the largest near the top of their range.
class RoundedMatrix {
 public:
  struct Part {
    Tensor tensor;
    Strided layout;
  };

  /// [inner..., columns] floats, which are rounded to the format.
  RoundedMatrix(const Part& floats, Format format);
  /// The operands of a QuantizedMatMul from its codes on, which stay as they are.
  RoundedMatrix(const std::vector<Part>& parts, const graph::QuantizedMatMul& form,
                std::int64_t inner);

  Format format() const { return format_; }
  std::int64_t columns() const { return columns_; }
  /// By which what is stored has to be multiplied.
  float factor() const { return factor_; }
  std::int64_t strip_bytes() const;

  /// As the kernels read it. For kF32 that is a dense matrix.
  std::vector<std::byte> packed() const;
  /// [inner, count] in float32: the values that those bytes stand for.
  Tensor values(std::int64_t first, std::int64_t count) const;

 private:
  /// In whole blocks. For integers, a value is (code - zero) * scale.
  struct Column {
    std::vector<float> codes, scales = {}, zeros = {};
  };

  std::int64_t blocks() const;
  void choose_factor(float largest);
  std::vector<Column> rounded(std::int64_t first, std::int64_t count) const;
  Column round_floats(std::span<const float> values) const;
  Column copy_codes(std::int64_t column) const;
  void pack_block(const Column& from, std::int64_t block, std::int64_t column, std::byte* to) const;

  std::vector<Part> parts_;  // In memory.
  std::optional<graph::QuantizedMatMul> quantized_;
  Format format_;
  std::int64_t inner_;
  std::int64_t columns_;
  float factor_ = 1;
};

}  // namespace tw::gpu
