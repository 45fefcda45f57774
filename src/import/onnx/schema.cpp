#include "import/onnx/schema.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <sstream>

#include "import/onnx/limits.h"
#include "import/onnx/schema_rows.h"
#include "support/error.h"
#include "support/function.h"

namespace tw::onnx {
namespace {

using Attribute = proto::AttributeProto;

const auto kTypeClasses = [] {
  using enum DType;
  return std::map<std::string, std::vector<DType>>{
      {"any", {kF16, kBF16, kF32, kF64, kI8, kU8, kI16, kU16, kI32, kU32, kI64, kU64, kBool}},
      {"number", {kF16, kBF16, kF32, kF64, kI8, kU8, kI16, kU16, kI32, kU32, kI64, kU64}},
      {"integer", {kI8, kU8, kI16, kU16, kI32, kU32, kI64, kU64}},
      {"signed", {kF16, kBF16, kF32, kF64, kI8, kI16, kI32, kI64}},
      {"large", {kF16, kBF16, kF32, kF64, kI32, kU32, kI64, kU64}},
      {"pixel", {kF16, kBF16, kF32, kF64, kI8, kU8}},
      {"float", {kF16, kBF16, kF32, kF64}},
      {"index", {kI32, kI64}},
      {"float32", {kF32}},
      {"int64", {kI64}},
      {"byte", {kI8, kU8}},
      {"code", {kI8, kU8, kI16, kU16, kI32}},
      {"uint8", {kU8}},
      {"bool", {kBool}},
  };
}();

struct Schema {
  struct Input {
    std::string word;
    const std::vector<DType>* types;
    bool optional;
  };
  struct AttributeForm {
    Attribute::AttributeType type = Attribute::UNDEFINED;
    bool required = false;
  };
  std::vector<Input> inputs;
  std::size_t repeats = 0;  // How many of the last inputs may come again.
  std::map<std::string, AttributeForm> attributes;
  std::int64_t most_outputs = 1;

  const Input& input(std::size_t index) const {
    const std::size_t once = inputs.size() - repeats;
    return inputs.at(index < once || repeats == 0 ? index : once + (index - once) % repeats);
  }
};

std::vector<std::string> words_of(std::string_view text) {
  std::istringstream in{std::string(text)};
  return {std::istream_iterator<std::string>(in), {}};
}

Schema parse_row(const SchemaRow& row, const Schema* earlier) {
  Schema schema{{}, row.inputs.ends_with("...") ? 1U : 0U, {}, row.most_outputs};
  for (const std::string& text : words_of(row.inputs)) {
    if (text.starts_with("...")) {
      schema.repeats = std::stoul(text.substr(3));
      break;
    }
    const std::string word = text.substr(0, text.find_first_of("?."));
    const std::string name = kTypeClasses.contains(word) ? word : word.substr(0, word.size() - 1);
    schema.inputs.push_back({word, &kTypeClasses.at(name), text.find('?') != std::string::npos});
  }
  for (const std::string& text : words_of(row.attributes)) {
    if (text == "+") {
      schema.attributes = earlier->attributes;
      continue;
    }
    const std::size_t type = text.find(':') + 1;
    Schema::AttributeForm& form = schema.attributes[text.substr(0, type - 1)];
    Attribute::AttributeType_Parse(text.substr(type, text.find('!') - type), &form.type);
    form.required = text.ends_with('!');
  }
  return schema;
}

const Schema& schema_of(const SourceNode& node) {
  static const auto table = [] {
    std::map<std::string, std::map<std::int64_t, Schema>> all;
    for (const SchemaRow& row : schema_rows()) {
      for (const std::string& name : words_of(row.operators)) {
        auto& versions = all[name];
        versions.insert_or_assign(
            row.since, parse_row(row, versions.empty() ? nullptr : &versions.rbegin()->second));
      }
    }
    for (const FunctionTraits& function : kFunctionTraits) {
      if (!function.onnx.empty())
        all[std::string(function.onnx)].emplace(
            kOldestOpset, parse_row({function.onnx, kOldestOpset, "float"}, nullptr));
    }
    return all;
  }();
  const auto& versions = table.at(operator_of(node.proto));
  const auto later = versions.upper_bound(node.opset);
  require(later != versions.begin(), "the operator is in opsets from {} on, but the model uses {}",
          versions.begin()->first, node.opset);
  return std::prev(later)->second;
}

void check_attributes(const SourceNode& node, const Schema& schema) {
  std::set<std::string> seen;
  for (const Attribute& attribute : node.proto.attribute()) {
    const std::string& name = attribute.name();
    if (name.starts_with("__")) continue;  // ONNX leaves such names to tools.
    const auto form = schema.attributes.find(name);
    if (form == schema.attributes.end()) {
      std::vector<std::string> known;
      known.reserve(schema.attributes.size());
      for (const auto& entry : schema.attributes) known.push_back(entry.first);
      fail("it has no attribute '{}' in opset {}; its attributes there are [{}]", name, node.opset,
           fmt::join(known, ", "));
    }
    require(attribute.type() == form->second.type, "attribute '{}' is {}, but must be {}", name,
            Attribute::AttributeType_Name(attribute.type()),
            Attribute::AttributeType_Name(form->second.type));
    require(attribute.ref_attr_name().empty(),
            "attribute '{}' refers to another, but the node is in no function", name);
    require(seen.insert(name).second, "attribute '{}' is given twice", name);
  }
  for (const auto& [name, form] : schema.attributes)
    require(!form.required || seen.contains(name), "attribute '{}' is missing", name);
}

}  // namespace

void check_form(const SourceNode& node) {
  const Schema& schema = schema_of(node);
  const proto::NodeProto& proto = node.proto;
  require(proto.input_size() <= kLongestList && proto.output_size() <= kLongestList,
          "it is past the limit of {} inputs or outputs", kLongestList);
  const int declared = static_cast<int>(schema.inputs.size());
  require(schema.repeats > 0 || proto.input_size() <= declared,
          "it has {} inputs, but takes at most {} in opset {}", proto.input_size(), declared,
          node.opset);
  for (int i = 0; i < std::max(declared, proto.input_size()); ++i) {
    require(schema.input(i).optional || (i < proto.input_size() && !proto.input(i).empty()),
            "input {} is missing", i);
  }
  require(proto.output_size() >= 1 && proto.output_size() <= schema.most_outputs,
          "it has {} outputs, but gives from 1 to {}", proto.output_size(), schema.most_outputs);
  check_attributes(node, schema);
}

void check_types(const SourceNode& node, std::span<const std::optional<DType>> inputs) {
  const Schema& schema = schema_of(node);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    const std::vector<DType>& allowed = *schema.input(i).types;
    if (std::ranges::count(allowed, *inputs[i]) == 0) {
      std::vector<std::string_view> names(allowed.size());
      std::ranges::transform(allowed, names.begin(), [](DType dtype) { return name_of(dtype); });
      fail("input {} is {}, but must be {}{}", i, name_of(*inputs[i]),
           names.size() > 1 ? "one of " : "", fmt::join(names, ", "));
    }
    std::size_t first = 0;
    while (!inputs[first] || schema.input(first).word != schema.input(i).word) ++first;
    require(inputs[first] == inputs[i], "inputs {} and {} are {} and {}, which do not mix", first,
            i, name_of(*inputs[first]), name_of(*inputs[i]));
  }
}

}  // namespace tw::onnx
