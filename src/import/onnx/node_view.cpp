#include "import/onnx/node_view.h"

#include <fmt/format.h>

#include <algorithm>

#include "support/error.h"

namespace tw::onnx {

NodeView::NodeView(const proto::NodeProto& node, std::vector<std::optional<ValueId>> operands,
                   int opset, const graph::Builder& builder, FoldBudget& budget)
    : node_(node),
      operands_(std::move(operands)),
      opset_(opset),
      builder_(builder),
      budget_(budget) {}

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

Dims NodeView::sizes(int index) const {
  std::optional<Dims> listed;
  if (!builder_.graph().is_constant(input(index))) listed = builder_.elements(input(index));
  return listed ? *listed : constant_ints(index);
}

const proto::AttributeProto* NodeView::attribute(std::string_view name) const {
  for (const auto& attribute : node_.attribute()) {
    if (attribute.name() == name) return &attribute;
  }
  return nullptr;
}

std::int64_t NodeView::integer(std::string_view name, std::optional<std::int64_t> fallback) const {
  if (const auto* found = attribute(name)) return found->i();
  require(fallback.has_value(), "attribute '{}' is missing", name);
  return *fallback;
}

float NodeView::real(std::string_view name, float fallback) const {
  const auto* found = attribute(name);
  return found ? found->f() : fallback;
}

std::string NodeView::choice(std::string_view name,
                             std::initializer_list<std::string_view> choices) const {
  const auto* found = attribute(name);
  if (!found) return std::string(*choices.begin());
  require(std::ranges::count(choices, found->s()) > 0, "{} '{}' is not one of {}", name, found->s(),
          fmt::join(choices, ", "));
  return found->s();
}

Shape NodeView::integers(std::string_view name, const Shape& fallback) const {
  const auto* found = attribute(name);
  return found ? Shape(found->ints().begin(), found->ints().end()) : fallback;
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

int normalize_axis(std::int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "axis {} is out of range for a tensor of rank {}", axis,
          rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

}  // namespace tw::onnx
