#include "import/onnx/narrow_values.h"

#include <unordered_set>

#include "import/onnx/node_view.h"
#include "import/onnx/packed_weights.h"
#include "support/error.h"

namespace tw::onnx {
namespace {

template <class Unwanted>
void erase_nodes(std::vector<SourceNode>& nodes, const Unwanted& is_unwanted) {
  std::erase_if(nodes, is_unwanted);
  for (SourceNode& node : nodes) {
    for (SourceNode::Branch& branch : node.branches) erase_nodes(branch.nodes, is_unwanted);
  }
}

bool only_moves_elements(const std::string& name) {
  static const std::set<std::string> names{"Identity",  "Reshape",   "Flatten", "Squeeze",
                                           "Unsqueeze", "Transpose", "Gather",  "Slice",
                                           "Split",     "Concat",    "Expand",  "Pad"};
  return names.contains(name);
}

/// Follows each narrow value from where it is made to where it is read.
void mark_narrow_results(CheckedModel& model, const NarrowTensors& weights) {
  std::map<std::string, std::int64_t> codes;
  for (const auto& [name, weight] : weights) codes[name] = weight.code();
  const auto refuse_outputs = [&](const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      require(!codes.contains(name), "output '{}' has fewer than 8 bits, which is not supported",
              name);
    }
  };
  for_each_node(model.nodes, [&](SourceNode& source) {
    proto::NodeProto& node = source.proto;
    const std::string& name = node.op_type();
    const auto read = std::ranges::find_if(
        node.input(), [&](const std::string& input) { return codes.contains(input); });
    const std::int64_t code = read != node.input().end() ? codes.at(*read) : 0;
    if (name == "QuantizeLinear") {
      if (code != 0) set_attribute(node, "output_dtype", code);
      const std::int64_t given = Attributes(node, source.opset).integer("output_dtype", 0);
      if (NarrowType::of(given)) codes[node.output(0)] = given;
    } else if (code != 0 && only_moves_elements(name)) {
      for (const std::string& output : node.output()) {
        if (!output.empty()) codes[output] = code;
      }
    } else if (code != 0) {
      require(name == "DequantizeLinear" || name == "GatherBlockQuantized" || name == "Cast" ||
                  name == "Shape" || name == "Size",
              "{}: input '{}' has fewer than 8 bits, and must be dequantised or cast first",
              to_string(origin_of(node)), *read);
    }
  });
  refuse_outputs(model.outputs);
  for_each_node(model.nodes, [&](const SourceNode& node) {
    for (const SourceNode::Branch& branch : node.branches) refuse_outputs(branch.outputs);
  });
}

std::unordered_set<std::string> names_read(const CheckedModel& model) {
  std::unordered_set<std::string> names(model.outputs.begin(), model.outputs.end());
  for (const SourceNode& node : model.nodes)
    std::ranges::move(node.reads(), std::inserter(names, names.end()));
  return names;
}

}  // namespace

void hoist_narrow_constants(std::vector<SourceNode>& nodes, proto::GraphProto& graph) {
  const auto is_narrow = [](const SourceNode& node) {
    return node.proto.op_type() == "Constant" && node.proto.attribute_size() == 1 &&
           NarrowType::of(node.proto.attribute(0).t().data_type()).has_value();
  };
  for_each_node(nodes, [&](const SourceNode& node) {
    if (is_narrow(node))
      (*graph.add_initializer() = node.proto.attribute(0).t()).set_name(node.proto.output(0));
  });
  erase_nodes(nodes, is_narrow);
}

void add_narrow_weights(CheckedModel& model, NarrowTensors weights) {
  mark_narrow_results(model, weights);
  if (weights.empty()) return;
  read_weights_packed(model, weights);
  // In this order, since a Transpose may be the last to read a DequantizeLinear.
  for (const char* bypassed : {"Transpose", "DequantizeLinear"}) {
    const auto read = names_read(model);
    erase_nodes(model.nodes, [&](const SourceNode& node) {
      return node.proto.op_type() == bypassed && !read.contains(node.proto.output(0));
    });
  }
  auto read = names_read(model);
  for (const graph::InputSpec& input : model.inputs) read.insert(input.name);
  std::erase_if(model.weights, [&](const auto& weight) { return !read.contains(weight.first); });
  for (auto weight = weights.begin(); weight != weights.end(); weight = weights.erase(weight)) {
    if (read.contains(weight->first)) model.weights[weight->first] = weight->second.widened();
  }
}

}  // namespace tw::onnx
