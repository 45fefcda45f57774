// Replaces the calls of a model's own functions by their bodies, and opens the graphs within nodes.

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "import/onnx/limits.h"
#include "import/onnx/newer_fields.h"
#include "import/onnx/node_view.h"
#include "import/onnx/nodes.h"
#include "support/error.h"

namespace tw::onnx {
namespace {

/// If an opset is imported twice, the higher version counts.
template <class Imports>
std::int64_t standard_opset(const Imports& imports, std::int64_t otherwise) {
  std::optional<std::int64_t> highest;
  for (const auto& entry : imports) {
    if (is_standard(entry.domain()))
      highest = std::max(highest.value_or(entry.version()), entry.version());
  }
  return highest.value_or(otherwise);
}

std::string overload_of(const google::protobuf::Message& message, int field) {
  const auto values = newer::values_of(message, field);
  return values.empty() ? "" : values.back();
}

/// Calls `rename` on each name of a tensor in the graph, and in the graphs within it.
template <class Rename>
void rename_tensors(proto::GraphProto& graph, const Rename& rename);

template <class Rename>
void rename_tensors(proto::NodeProto& node, const Rename& rename) {
  std::ranges::for_each(*node.mutable_input(), rename);
  std::ranges::for_each(*node.mutable_output(), rename);
  for (proto::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.has_g()) rename_tensors(*attribute.mutable_g(), rename);
  }
}

template <class Rename>
void rename_tensors(proto::GraphProto& graph, const Rename& rename) {
  for (proto::NodeProto& node : *graph.mutable_node()) rename_tensors(node, rename);
  for (proto::TensorProto& weight : *graph.mutable_initializer()) rename(*weight.mutable_name());
  for (proto::ValueInfoProto& input : *graph.mutable_input()) rename(*input.mutable_name());
  for (proto::ValueInfoProto& output : *graph.mutable_output()) rename(*output.mutable_name());
}

bool holds_graph(const proto::NodeProto& node) {
  return std::ranges::any_of(node.attribute(), &proto::AttributeProto::has_g);
}

class Inliner {
 public:
  explicit Inliner(proto::ModelProto& model) : graph_(*model.mutable_graph()) {
    for (const proto::FunctionProto& source : model.functions()) {
      LocalFunction& function = functions_[{source.domain(), source.name()}]
                                          [overload_of(source, newer::kFunctionOverload)];
      function = {&source, {}};
      for (const std::string& bytes : newer::values_of(source, newer::kFunctionDefaults)) {
        require(function.defaults.emplace_back().ParseFromString(bytes),
                "function '{}' has a damaged attribute", source.name());
      }
    }
    if (functions_.empty() && std::ranges::none_of(graph_.node(), holds_graph)) return;
    const proto::GraphProto& graph = model.graph();
    for (const auto& node : graph.node()) taken_.insert(node.output().begin(), node.output().end());
    for (const auto& input : graph.input()) taken_.insert(input.name());
    for (const auto& weight : graph.initializer()) taken_.insert(weight.name());
  }

  void add(proto::NodeProto node, std::int64_t opset) {
    if (++count_ > kMostNodes)
      fail("with its functions spelled out, the model is past the limit of {} nodes", kMostNodes);
    if (const LocalFunction* function = find(node)) return expand(node, *function, opset);
    SourceNode source{std::move(node), opset};
    for (const char* name : {"then_branch", "else_branch", "body"}) {
      for (proto::AttributeProto& attribute : *source.proto.mutable_attribute()) {
        if (attribute.name() != name || attribute.type() != proto::AttributeProto::GRAPH) continue;
        source.branches.push_back(
            open_branch(*attribute.mutable_g(), origin_of(source.proto).name + '/' + name, opset));
        attribute.mutable_g()->Clear();
      }
    }
    nodes_.push_back(std::move(source));
  }

  std::vector<SourceNode> take() && { return std::move(nodes_); }

 private:
  struct LocalFunction {
    const proto::FunctionProto* source = nullptr;
    std::vector<proto::AttributeProto> defaults;
  };

  SourceNode::Branch open_branch(proto::GraphProto& graph, const std::string& title,
                                 std::int64_t opset) {
    require(++depth_ <= kDeepestMessage, "Ifs and loops are nested past the limit of {} levels",
            kDeepestMessage);
    std::map<std::string, std::string> names;
    const auto define = [&](const std::string& name) {
      if (!name.empty()) names[name] = unused_name(title + '/' + name);
    };
    for (const proto::NodeProto& node : graph.node()) std::ranges::for_each(node.output(), define);
    for (const proto::TensorProto& weight : graph.initializer()) define(weight.name());
    for (const proto::ValueInfoProto& input : graph.input()) define(input.name());
    rename_tensors(graph, [&](std::string& name) {
      if (const auto own = names.find(name); own != names.end()) name = own->second;
    });
    for (proto::TensorProto& weight : *graph.mutable_initializer())
      *graph_.add_initializer() = std::move(weight);

    std::vector<SourceNode> outer = std::exchange(nodes_, {});
    for (proto::NodeProto& node : *graph.mutable_node()) add(std::move(node), opset);
    SourceNode::Branch branch{std::exchange(nodes_, std::move(outer)), {}};
    for (const proto::ValueInfoProto& input : graph.input()) {
      branch.inputs.push_back(input.name());
      branch.input_types.push_back(input.type());
    }
    for (const proto::ValueInfoProto& output : graph.output()) {
      branch.outputs.push_back(output.name());
      branch.output_types.push_back(output.type());
    }
    --depth_;
    return branch;
  }

  const LocalFunction* find(const proto::NodeProto& node) const {
    const auto overloads = functions_.find({node.domain(), node.op_type()});
    if (overloads == functions_.end()) return nullptr;
    const auto found = overloads->second.find(overload_of(node, newer::kNodeOverload));
    return found == overloads->second.end() ? nullptr : &found->second;
  }

  /// What each attribute of the function is in this call.
  static std::map<std::string, const proto::AttributeProto*> attributes_of(
      const proto::NodeProto& call, const LocalFunction& function) {
    std::map<std::string, const proto::AttributeProto*> values;
    for (const std::string& name : function.source->attribute()) values[name] = nullptr;
    for (const auto& attribute : function.defaults) values[attribute.name()] = &attribute;
    for (const auto& attribute : call.attribute()) {
      require(values.contains(attribute.name()), "{}: the function has no attribute '{}'",
              to_string(origin_of(call)), attribute.name());
      values[attribute.name()] = &attribute;
    }
    return values;
  }

  void expand(const proto::NodeProto& call, const LocalFunction& function, std::int64_t opset) {
    const proto::FunctionProto& source = *function.source;
    const graph::Origin origin = origin_of(call);
    require(std::ranges::count(open_, &function) == 0, "function '{}' calls itself", source.name());
    require(std::ssize(open_) < kDeepestMessage, "functions are nested past the limit of {} levels",
            kDeepestMessage);
    require(call.input_size() <= source.input_size() && call.output_size() <= source.output_size(),
            "{}: the function has only {} inputs and {} outputs", to_string(origin),
            source.input_size(), source.output_size());
    const auto attributes = attributes_of(call, function);
    opset = standard_opset(source.opset_import(), opset);

    std::map<std::string, std::string> names{{"", ""}};
    for (int i = 0; i < source.input_size(); ++i)
      names[source.input(i)] = i < call.input_size() ? call.input(i) : "";
    for (int i = 0; i < call.output_size(); ++i) {
      if (call.output(i).empty() || names.emplace(source.output(i), call.output(i)).second)
        continue;
      proto::NodeProto copy;  // The function returns an input, or one value twice.
      copy.set_op_type("Identity");
      copy.add_input(names[source.output(i)]);
      copy.add_output(call.output(i));
      add(std::move(copy), opset);
    }
    const auto rename = [&](std::string& name) {
      const auto [entry, fresh] = names.try_emplace(name);
      if (fresh) entry->second = unused_name(origin.name + '/' + name);
      name = entry->second;
    };

    open_.push_back(&function);
    for (proto::NodeProto node : source.node()) {
      node.set_name(origin.name + '/' + origin_of(node).name);
      rename_tensors(node, rename);
      bind_attributes(node, attributes);
      spend(node);
      add(std::move(node), opset);
    }
    open_.pop_back();
  }

  /// A reference to an attribute that has no value leaves the node's own default.
  void bind_attributes(proto::NodeProto& node,
                       const std::map<std::string, const proto::AttributeProto*>& values) {
    google::protobuf::RepeatedPtrField<proto::AttributeProto> written;
    written.Swap(node.mutable_attribute());
    for (const proto::AttributeProto& attribute : written) {
      const auto value = values.find(attribute.ref_attr_name());
      const proto::AttributeProto* bound = attribute.ref_attr_name().empty() ? &attribute
                                           : value != values.end()           ? value->second
                                                                             : nullptr;
      if (bound == nullptr) continue;
      if (bound != &attribute) spend(*bound);
      proto::AttributeProto& own = *node.add_attribute() = *bound;
      own.set_name(attribute.name());
      if (bound != &attribute || !own.has_g()) continue;
      for (proto::NodeProto& inner : *own.mutable_g()->mutable_node())
        bind_attributes(inner, values);
    }
  }

  std::string unused_name(const std::string& wanted) {
    std::string name = wanted;
    while (!taken_.insert(name).second) name = fmt::format("{}#{}", wanted, ++renamed_);
    return name;
  }

  void spend(const google::protobuf::Message& copied) {
    bytes_ += static_cast<std::int64_t>(copied.SpaceUsedLong());
    if (bytes_ > kMostInlinedBytes)
      fail("the calls of the model's functions take more than the limit of 1 GiB to spell out");
  }

  proto::GraphProto& graph_;
  int depth_ = 0;  // Of branches.
  /// By domain and name, and then by overload.
  std::map<std::pair<std::string, std::string>, std::map<std::string, LocalFunction>> functions_;
  std::vector<const LocalFunction*> open_;  // The calls that are being spelled out.
  std::set<std::string> taken_;             // Names of tensors.
  std::vector<SourceNode> nodes_;
  std::int64_t count_ = 0;
  std::int64_t bytes_ = 0;
  std::int64_t renamed_ = 0;
};

}  // namespace

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

std::string operator_of(const proto::NodeProto& node) {
  return is_standard(node.domain()) ? node.op_type() : node.domain() + "." + node.op_type();
}

bool is_outer_operator(const std::string& name) {
  static const std::set<std::string> names{"Loop",
                                           "Scan",
                                           "SequenceEmpty",
                                           "SequenceConstruct",
                                           "SequenceInsert",
                                           "SequenceAt",
                                           "SequenceErase",
                                           "SequenceLength",
                                           "SplitToSequence",
                                           "ConcatFromSequence",
                                           "RandomNormal",
                                           "RandomNormalLike",
                                           "RandomUniform",
                                           "RandomUniformLike",
                                           "Bernoulli",
                                           "Multinomial"};
  return names.contains(name);
}

std::vector<SourceNode> take_nodes(proto::ModelProto& model) {
  Inliner inliner(model);
  const std::int64_t opset = standard_opset(model.opset_import(), 0);
  for (proto::NodeProto& node : *model.mutable_graph()->mutable_node())
    inliner.add(std::move(node), opset);
  return std::move(inliner).take();
}

}  // namespace tw::onnx
