#pragma once

#include "import/onnx/converters.h"

/// Quantising and its inverse are spelled in floats. These find their way back through that, so
/// that a product of bytes is one operator, and a value that is only rounded never becomes a byte.
namespace tw::onnx {

/// x times the matrix, in integers, if both have only been dequantised. `right` may be transposed.
std::optional<ValueId> dequantized_product(Builder& b, ValueId left, ValueId right);

/// The same for a convolution.
std::optional<ValueId> dequantized_convolution(Builder& b, const graph::Conv& op, ValueId image,
                                               ValueId filters);

/// `x` as float32, straight from its sums if it is a product of integers.
ValueId as_floats(Builder& b, ValueId x);

/// The one scale and zero point of a tensor, as scalars. The zero point may be absent.
struct Scaling {
  ValueId scale;
  std::optional<ValueId> zero;
};
/// From this input and the next.
Scaling scaling_at(Builder& b, const NodeView& node, int scale);
Scaling scaling_at(Builder& b, const NodeView& node, int scale, int zero);
/// To float32, and back.
ValueId from_bytes(Builder& b, ValueId bytes, const Scaling& scaling);
ValueId to_bytes(Builder& b, ValueId x, const Scaling& scaling, DType dtype);

/// As DynamicQuantizeLinear: the bytes, their scale and their zero point.
Results quantized_by_range(Builder& b, ValueId x);

/// Gives each entry of `shape` along the axis the value of its block.
ValueId spread_blocks(Builder& b, ValueId given, const Dims& shape, int axis, std::int64_t block);

/// Inputs of a node. Zero points may be absent.
struct ByteOperand {
  ValueId bytes;
  std::optional<ValueId> zero;
};
ByteOperand operand_of(const NodeView& node, int bytes, int zero);
/// The sums of (left - its zero) x (right - its zero), as `result`.
ValueId multiply_bytes(Builder& b, const ByteOperand& left, const ByteOperand& right, DType result);

}  // namespace tw::onnx
