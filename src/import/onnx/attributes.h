#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "import/onnx/tensors.h"

namespace tw::onnx {

/// What a node that suits its schema says, apart from its operands.
class Attributes {
 public:
  Attributes(const proto::NodeProto& node, std::int64_t opset)
      : node_(node), opset_(static_cast<int>(opset)) {}

  int opset() const { return opset_; }
  int output_count() const { return node_.output_size(); }
  bool has_output(int index) const {
    return index < output_count() && !node_.output(index).empty();
  }

  int attribute_count() const { return node_.attribute_size(); }
  const proto::AttributeProto* attribute(std::string_view name) const;
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const {
    return integer(name, fallback) != 0;
  }
  float real(std::string_view name, float fallback) const;
  /// A text that must be one of `choices`, of which the first is the default.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  Shape integers(std::string_view name, const Shape& fallback = {}) const;
  DType dtype(std::string_view name, DType fallback) const;
  /// Throws Error if any of these integers is not 0.
  void refuse_attributes(std::initializer_list<std::string_view> names) const;

 protected:
  const proto::NodeProto& node_;

 private:
  int opset_;
};

/// Adds it, or replaces its value.
void set_attribute(proto::NodeProto& node, const std::string& name, std::int64_t value);

/// Counts a negative axis from the end, and throws Error if it is out of range.
int normalize_axis(std::int64_t axis, int rank);

}  // namespace tw::onnx
