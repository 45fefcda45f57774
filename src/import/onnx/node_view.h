#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/builder.h"
#include "import/onnx/fold_budget.h"
#include "import/onnx/tensors.h"

namespace tw::onnx {

using graph::Dim;
using graph::Dims;
using graph::ValueId;

/// An operand that decides the graph depends on data.
struct NeedsValue {
  std::string tensor;
};

/// One ONNX node that suits its schema, with its operands looked up.
class NodeView {
 public:
  NodeView(const proto::NodeProto& node, std::vector<std::optional<ValueId>> operands, int opset,
           const graph::Builder& builder, FoldBudget& budget);

  int opset() const { return opset_; }
  int input_count() const { return static_cast<int>(operands_.size()); }
  int output_count() const { return node_.output_size(); }

  bool has_output(int index) const {
    return index < output_count() && !node_.output(index).empty();
  }
  bool has_input(int index) const { return index < input_count() && operands_[index]; }
  ValueId input(int index) const;
  std::vector<ValueId> inputs() const;
  /// An operand that decides a shape, and so must be known. Throws NeedsValue.
  Tensor constant(int index) const;
  Shape constant_ints(int index) const { return constant(index).to<std::int64_t>(); }
  /// The same for integers that may follow symbolic dimensions.
  Dims sizes(int index) const;

  int attribute_count() const { return node_.attribute_size(); }
  const proto::AttributeProto* attribute(std::string_view name) const;
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> fallback = {}) const;
  float real(std::string_view name, float fallback) const;
  /// A text that must be one of `choices`, of which the first is the default.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  Shape integers(std::string_view name, const Shape& fallback = {}) const;
  Tensor tensor(const proto::AttributeProto& attribute) const;

  /// A list that older opsets give as an attribute and newer ones as an operand; empty if absent.
  Shape ints_from(std::string_view name, int index) const;

  /// To be called before making a constant whose size the model chose.
  void reserve(const Shape& shape) const { budget_.spend(shape); }

 private:
  const proto::NodeProto& node_;
  std::vector<std::optional<ValueId>> operands_;
  int opset_;
  const graph::Builder& builder_;
  FoldBudget& budget_;
};

graph::Origin origin_of(const proto::NodeProto& node);

/// Counts a negative axis from the end, and throws Error if it is out of range.
int normalize_axis(std::int64_t axis, int rank);

}  // namespace tw::onnx
