#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/builder.h"
#include "import/onnx/attributes.h"
#include "import/onnx/fold_budget.h"

namespace tw::onnx {

using graph::Dim;
using graph::Dims;
using graph::ValueId;

/// An operand that decides the graph depends on data.
struct NeedsValue {
  std::string tensor;
};

/// One ONNX node that suits its schema, with its operands looked up.
class NodeView : public Attributes {
 public:
  NodeView(const proto::NodeProto& node, std::vector<std::optional<ValueId>> operands, int opset,
           const graph::Builder& builder, FoldBudget& budget);

  /// The same node with other operands, for the converter of another operator.
  NodeView with(std::vector<std::optional<ValueId>> operands, int opset) const {
    return {node_, std::move(operands), opset, builder_, budget_};
  }

  graph::Origin origin() const;
  int input_count() const { return static_cast<int>(operands_.size()); }
  bool has_input(int index) const { return index < input_count() && operands_[index]; }
  ValueId input(int index) const;
  std::optional<ValueId> optional_input(int index) const {
    return index < input_count() ? operands_[index] : std::nullopt;
  }
  std::vector<ValueId> inputs() const;
  /// An operand that decides a shape, and so must be known. Throws NeedsValue.
  Tensor constant(int index) const;
  Shape constant_ints(int index) const { return constant(index).to_shape(); }
  /// The same for integers that may follow symbolic dimensions.
  Dims sizes(int index) const;
  // The same two for one value.
  double number(int index) const;
  Dim size(int index) const;

  Tensor tensor(const proto::AttributeProto& attribute) const;

  /// A list that older opsets give as an attribute and newer ones as an operand; empty if absent.
  Shape ints_from(std::string_view name, int index) const;

  /// To be called before making a constant whose size the model chose.
  void reserve(const Shape& shape) const { budget_.spend(shape); }

 private:
  std::vector<std::optional<ValueId>> operands_;
  const graph::Builder& builder_;
  FoldBudget& budget_;
};

graph::Origin origin_of(const proto::NodeProto& node);

}  // namespace tw::onnx
