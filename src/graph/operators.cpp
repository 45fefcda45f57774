#include "graph/operators.h"

#include <fmt/format.h>

#include <bit>

#include "support/overloaded.h"

namespace tw::graph {
namespace {

template <class Visit>
void for_each_field(const Op& op, Visit visit) {
  std::visit(
      [&](const auto& kind) {
        std::apply([&](const auto&... fields) { (visit(fields), ...); }, traits(kind).fields);
      },
      op);
}

}  // namespace

std::string_view name_of(Gather::Form form) {
  using enum Gather::Form;
  return form == kSlices ? "gather" : form == kElements ? "gather_elements" : "gather_tuples";
}

std::string_view name_of(const Op& op) {
  return std::visit([](const auto& kind) { return traits(kind).name; }, op);
}

Role role_of(const Op& op) {
  return std::visit([](const auto& kind) { return traits(kind).role; }, op);
}

std::string to_string(const Op& op) {
  std::vector<std::string> shown;
  for_each_field(op, [&]<class Field>(const Field& field) {
    if constexpr (std::is_same_v<Field, Shape>) {
      shown.push_back(tw::to_string(field));
    } else if constexpr (std::is_same_v<Field, DType> || std::is_same_v<Field, Reduction>) {
      shown.emplace_back(tw::name_of(field));
    } else if constexpr (std::is_same_v<Field, Generate::Rule>) {
      shown.push_back(fmt::format("rule {}", index_of(field)));
    } else if constexpr (!std::is_enum_v<Field>) {
      shown.push_back(fmt::to_string(field));
    } else if constexpr (!OneOf<Field, Function, Gather::Form>) {  // Those are in the name.
      shown.push_back(fmt::to_string(index_of(field)));
    }
  });
  if (shown.empty()) return std::string(name_of(op));
  return fmt::format("{}<{}>", name_of(op), fmt::join(shown, ", "));
}

std::vector<std::int64_t> key_of(const Op& op) {
  std::vector<std::int64_t> key{static_cast<std::int64_t>(op.index())};
  for_each_field(op, [&]<class Field>(const Field& field) {
    if constexpr (std::is_same_v<Field, Shape>) {
      key.push_back(std::ssize(field));
      key.insert(key.end(), field.begin(), field.end());
    } else if constexpr (std::is_same_v<Field, float>) {
      key.push_back(std::bit_cast<std::int32_t>(field));
    } else {
      key.push_back(static_cast<std::int64_t>(field));
    }
  });
  return key;
}

std::vector<std::int64_t*> sizes_in(Op& op) {
  std::vector<std::int64_t*> sizes;
  const auto add = [&](Shape& list) {
    for (std::int64_t& size : list) sizes.push_back(&size);
  };
  if (auto* reshape = std::get_if<Reshape>(&op)) {
    add(reshape->shape);
  } else if (auto* strided = std::get_if<Strided>(&op)) {
    add(strided->shape);
    add(strided->strides);
    sizes.push_back(&strided->offset);
  } else if (auto* generate = std::get_if<Generate>(&op)) {
    add(generate->shape);
    add(generate->numbers);
  } else if (auto* attention = std::get_if<Attention>(&op)) {
    sizes.push_back(&attention->past);
  } else if (auto* resample = std::get_if<Resample>(&op)) {
    sizes = {&resample->size, &resample->numerator, &resample->denominator};
  }
  return sizes;
}

}  // namespace tw::graph
