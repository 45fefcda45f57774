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

/// Inputs of a node. Zero points may be absent.
struct ByteOperand {
  ValueId bytes;
  std::optional<ValueId> zero;
};
/// The sums of (left - its zero) x (right - its zero), as `result`.
ValueId multiply_bytes(Builder& b, const ByteOperand& left, const ByteOperand& right, DType result);

}  // namespace tw::onnx
