#include "import/onnx/node_view.h"

#include "support/error.h"

namespace tw::onnx {

NodeView::NodeView(const proto::NodeProto& node, std::vector<std::optional<ValueId>> operands,
                   int opset, const graph::Builder& builder, FoldBudget& budget)
    : Attributes(node, opset), operands_(std::move(operands)), builder_(builder), budget_(budget) {}

graph::Origin NodeView::origin() const { return origin_of(node_); }

ValueId NodeView::input(int index) const {
  require(has_input(index), "input {} is missing", index);
  return *operands_[index];
}

std::vector<ValueId> NodeView::inputs() const {
  std::vector<ValueId> all{input(0)};
  for (int i = 1; i < input_count(); ++i) all.push_back(input(i));
  return all;
}

Tensor NodeView::constant(int index) const {
  const graph::Value& value = builder_.graph().values[input(index)];
  require(value.type.count() <= kLongestList, "input '{}' is past the limit of {} values",
          node_.input(index), kLongestList);
  if (value.constant) return *value.constant;
  const std::optional<Dims> sizes = builder_.elements(input(index));
  if (!sizes) throw NeedsValue{node_.input(index)};
  return Tensor::from(builder_.type(input(index)), sizes->pinned());
}

double NodeView::number(int index) const {
  const Tensor value = constant(index);
  require(value.count() == 1, "input {} is not a scalar", index);
  return value.to<double>()[0];
}

Dim NodeView::size(int index) const {
  const Dims all = sizes(index);
  require(all.size() == 1, "input {} is not a scalar", index);
  return all[0];
}

Dims NodeView::sizes(int index) const {
  std::optional<Dims> listed;
  if (!builder_.graph().is_constant(input(index))) listed = builder_.elements(input(index));
  return listed ? *listed : constant_ints(index);
}

Tensor NodeView::tensor(const proto::AttributeProto& attribute) const {
  Tensor stored = read_tensor(attribute.t());
  budget_.allow_for(stored.type());
  return stored;
}

Shape NodeView::ints_from(std::string_view name, int index) const {
  return has_input(index) ? constant_ints(index) : integers(name);
}

graph::Origin origin_of(const proto::NodeProto& node) {
  return {node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name(),
          node.op_type()};
}

}  // namespace tw::onnx
