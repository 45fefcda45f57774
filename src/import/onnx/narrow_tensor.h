#pragma once

#include <optional>

#include "import/onnx/tensors.h"

namespace tw::onnx {

/// An integer type of four bits or of two.
struct NarrowType {
  int bits;
  bool is_signed;

  /// Nothing for any other of ONNX's element types.
  static std::optional<NarrowType> of(std::int64_t code);
  int lowest() const { return is_signed ? -(1 << (bits - 1)) : 0; }
  int highest() const { return lowest() + (1 << bits) - 1; }
};

/// A weight of such a type, packed as in its file.
class NarrowTensor {
 public:
  NarrowTensor(proto::TensorProto message, const DataFolder& folder);

  /// ONNX's number for its type.
  int code() const { return code_; }
  const NarrowType& type() const { return type_; }
  const Shape& shape() const { return shape_; }
  /// An element, less the lowest value of its type.
  int above_lowest(std::int64_t index) const {
    const std::int64_t bit = index * type_.bits;
    const int field = static_cast<std::uint8_t>(bytes_[bit / 8]) >> (bit % 8);
    return (field - type_.lowest()) & ((1 << type_.bits) - 1);
  }
  /// As int8, which holds the unsigned types too.
  Tensor widened() const;

 private:
  int code_;
  NarrowType type_;
  Shape shape_;
  std::string bytes_;
};

using NarrowTensors = std::map<std::string, NarrowTensor>;

}  // namespace tw::onnx
