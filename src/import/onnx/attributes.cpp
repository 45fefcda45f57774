#include "import/onnx/attributes.h"

#include <fmt/format.h>

#include <algorithm>

#include "support/error.h"

namespace tw::onnx {

const proto::AttributeProto* Attributes::attribute(std::string_view name) const {
  for (const auto& attribute : node_.attribute()) {
    if (attribute.name() == name) return &attribute;
  }
  return nullptr;
}

std::int64_t Attributes::integer(std::string_view name,
                                 std::optional<std::int64_t> fallback) const {
  if (const auto* found = attribute(name)) return found->i();
  require(fallback.has_value(), "attribute '{}' is missing", name);
  return *fallback;
}

float Attributes::real(std::string_view name, float fallback) const {
  const auto* found = attribute(name);
  return found ? found->f() : fallback;
}

std::string Attributes::choice(std::string_view name,
                               std::initializer_list<std::string_view> choices) const {
  const auto* found = attribute(name);
  if (!found) return std::string(*choices.begin());
  require(std::ranges::count(choices, found->s()) > 0, "{} '{}' is not one of {}", name, found->s(),
          fmt::join(choices, ", "));
  return found->s();
}

Shape Attributes::integers(std::string_view name, const Shape& fallback) const {
  const auto* found = attribute(name);
  return found ? Shape(found->ints().begin(), found->ints().end()) : fallback;
}

DType Attributes::dtype(std::string_view name, DType fallback) const {
  return attribute(name) != nullptr ? dtype_of(integer(name)) : fallback;
}

void Attributes::refuse_attributes(std::initializer_list<std::string_view> names) const {
  for (const std::string_view name : names)
    require(!flag(name), "attribute '{}' is not supported", name);
}

void set_attribute(proto::NodeProto& node, const std::string& name, std::int64_t value) {
  auto& all = *node.mutable_attribute();
  const auto known = std::find_if(all.begin(), all.end(),
                                  [&](const auto& attribute) { return attribute.name() == name; });
  proto::AttributeProto& attribute = known != all.end() ? *known : *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(proto::AttributeProto::INT);
  attribute.set_i(value);
}

int normalize_axis(std::int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "axis {} is out of range for a tensor of rank {}", axis,
          rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

}  // namespace tw::onnx
