#include "import/onnx/model.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "import/onnx/conversion.h"
#include "import/onnx/model_file.h"
#include "import/onnx/narrow_values.h"
#include "import/onnx/node_view.h"
#include "import/onnx/schema.h"
#include "support/error.h"
#include "support/memory.h"

namespace tw::onnx {
namespace {

void check_opset(std::int64_t opset) {
  require(opset != 0, "the model imports no standard opset");
  require(opset >= kOldestOpset && opset <= kNewestOpset,
          "the model uses opset {}; opsets {} to {} are supported", opset, kOldestOpset,
          kNewestOpset);
}

void refuse_unsupported(const std::vector<SourceNode>& nodes) {
  std::vector<graph::Origin> unsupported;
  for_each_node(nodes, [&](const SourceNode& node) {
    if (is_standard(node.proto.domain())) check_opset(node.opset);
    const std::string name = operator_of(node.proto);
    if (!has_converter(name)) unsupported.push_back({origin_of(node.proto).name, name});
  });
  const bool is_classical = std::ranges::any_of(unsupported, [](const graph::Origin& node) {
    return node.op_type.starts_with("ai.onnx.ml.");
  });
  require(unsupported.empty(), "the model uses unsupported operators:{}{}",
          list_by_operator(unsupported),
          is_classical ? "\n  note: tilewright runs neural networks, and leaves out all of "
                         "ai.onnx.ml, such as trees and SVMs\n  help: ONNX Runtime runs them"
                       : "");
}

graph::InputSpec read_input(const proto::ValueInfoProto& info) {
  const auto& type = info.type().tensor_type();
  require(info.type().has_tensor_type(), "it is not a tensor");
  graph::InputSpec spec{info.name(), dtype_of(type.elem_type()), {}};
  if (!type.has_shape()) return spec;
  auto& dimensions = spec.dimensions.emplace();
  for (const auto& dim : type.shape().dim()) {
    if (dim.has_dim_value() && dim.dim_value() >= 0) {
      dimensions.push_back({dim.dim_value(), {}});
    } else if (dim.dim_param().empty()) {
      dimensions.push_back({0, fmt::format("{}.{}", info.name(), dimensions.size())});
    } else {
      dimensions.push_back({0, dim.dim_param()});
    }
  }
  return spec;
}

/// Drops the initializers that nothing reads, which may then be of any type. Gives their names.
std::unordered_set<std::string> drop_unused_weights(proto::GraphProto& graph,
                                                    const std::vector<SourceNode>& nodes) {
  std::unordered_set<std::string> used;
  for (const SourceNode& node : nodes)
    std::ranges::move(node.reads(), std::inserter(used, used.end()));
  for (const auto& output : graph.output()) used.insert(output.name());
  std::unordered_set<std::string> dropped;
  for (const auto& weight : graph.sparse_initializer()) {
    require(!used.contains(weight.values().name()), "weight '{}' is sparse, which is not supported",
            weight.values().name());
    dropped.insert(weight.values().name());
  }
  for (const auto& weight : graph.initializer()) {
    if (!used.contains(weight.name())) dropped.insert(weight.name());
  }
  auto& weights = *graph.mutable_initializer();
  const auto is_dropped = [&](const auto& weight) { return dropped.contains(weight.name()); };
  weights.erase(std::remove_if(weights.begin(), weights.end(), is_dropped), weights.end());
  return dropped;
}

/// Any number of tensors may name the same bytes, so the files' sizes are no bound.
void require_memory_for_external_data(const proto::GraphProto& graph,
                                      const std::vector<SourceNode>& nodes) {
  std::int64_t bytes = 0;
  const auto add = [&](const proto::TensorProto& tensor) {
    try {
      if (tensor.data_location() == proto::TensorProto::EXTERNAL) bytes += type_of(tensor).bytes();
    } catch (const Error&) {  // Reading it will say where the fault is.
    }
  };
  for (const proto::TensorProto& weight : graph.initializer()) add(weight);
  for_each_node(nodes, [&](const SourceNode& node) {
    for (const auto& attribute : node.proto.attribute()) add(attribute.t());
  });
  require_memory(bytes, "the model's external data");
}

/// Nodes are converted again for each shape, by when their files may have changed.
void embed_external_data(proto::NodeProto& node, const DataFolder& folder) {
  for (proto::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.t().data_location() != proto::TensorProto::EXTERNAL) continue;
    const Tensor tensor = read_tensor(attribute.t(), folder);
    attribute.mutable_t()->clear_data_location();
    attribute.mutable_t()->set_raw_data(std::string(tensor.bytes()));
  }
}

}  // namespace

struct Model::Contents : CheckedModel {
  proto::ModelProto model;  // Its nodes and initializers have moved out.
};

Model::Model(const std::filesystem::path& path, ExternalData data)
    : contents_(std::make_shared<Contents>()) {
  auto [model, offsets] = read_model_file(path);
  contents_->model = std::move(model);
  OpenFiles files(data == ExternalData::kLeaveAndRemember);
  take_apart(DataFolder(path), data == ExternalData::kRead ? nullptr : &files);
  for (auto& [name, weight] : contents_->weights) {
    if (offsets.contains(name)) files.remember(weight, path, offsets.at(name));
  }
}

Model::Model(const Bytes& bytes) : contents_(std::make_shared<Contents>()) {
  contents_->model = read_model_bytes(bytes.data).model;
  take_apart(DataFolder(), nullptr);
}

Model::Model(CheckedModel piece)
    : contents_(std::make_shared<Contents>(Contents{std::move(piece), {}})) {}

const CheckedModel& Model::checked() const { return *contents_; }

void Model::take_apart(const DataFolder& folder, OpenFiles* open) {
  proto::GraphProto& graph = *contents_->model.mutable_graph();
  std::vector<SourceNode> nodes = take_nodes(contents_->model);
  refuse_unsupported(nodes);
  for_each_node(nodes, [](const SourceNode& node) {
    in_context([&] { return to_string(origin_of(node.proto)); }, [&] { check_form(node); });
  });
  hoist_narrow_constants(nodes, graph);
  contents_->nodes = in_running_order(std::move(nodes));
  const auto unused = drop_unused_weights(graph, contents_->nodes);
  require_memory_for_external_data(graph, contents_->nodes);
  for_each_node(contents_->nodes, [&](SourceNode& node) {
    in_context([&] { return to_string(origin_of(node.proto)); },
               [&] { embed_external_data(node.proto, folder); });
  });
  NarrowTensors narrow;
  for (proto::TensorProto& weight : *graph.mutable_initializer()) {
    const std::string name = weight.name();
    const auto read = [&] {
      if (NarrowType::of(weight.data_type()))
        narrow.insert_or_assign(name, NarrowTensor(std::move(weight), folder));
      else
        contents_->weights[name] = read_tensor(std::move(weight), folder, open);
    };
    in_context([&] { return fmt::format("weight '{}'", name); }, read);
  }
  for (const auto& info : graph.input()) {
    if (narrow.contains(info.name())) continue;  // No array could replace it.
    // Before IR 4 every weight had to be listed as an input, and none could be replaced.
    const bool has_default =
        contents_->weights.contains(info.name()) || unused.contains(info.name());
    if (has_default && contents_->model.ir_version() < 4) continue;
    try {
      contents_->inputs.push_back(read_input(info));
      contents_->inputs.back().has_default = has_default;
    } catch (const Error& error) {
      require(unused.contains(info.name()), "input '{}': {}", info.name(), error.what());
    }
  }
  for (const auto& info : graph.output()) {
    require(!graph::is_question(info.name()), "an output's name starts with a null character");
    contents_->outputs.push_back(info.name());
  }
  add_narrow_weights(*contents_, std::move(narrow));
}

const std::vector<graph::InputSpec>& Model::inputs() const { return contents_->inputs; }

std::vector<graph::OutputSpec> Model::outputs() const {
  std::vector<graph::OutputSpec> specs;
  for (const auto& info : contents_->model.graph().output()) {
    graph::OutputSpec& spec = specs.emplace_back(graph::OutputSpec{info.name(), {}, {}});
    try {
      spec.dtype = dtype_of(info.type().tensor_type().elem_type());
      spec.dimensions = read_input(info).dimensions;
    } catch (const Error&) {  // The nodes decide what an output is, so it need not be declared.
    }
  }
  return specs;
}

ModelInfo Model::info() const {
  const proto::ModelProto& model = contents_->model;
  ModelInfo info{model.producer_name(),
                 model.domain(),
                 model.doc_string(),
                 {},
                 model.graph().name(),
                 model.graph().doc_string(),
                 {}};
  if (model.has_model_version()) info.version = model.model_version();
  for (const auto& entry : model.metadata_props()) info.metadata[entry.key()] = entry.value();
  return info;
}

std::set<std::string> Model::with_dependents(std::set<std::string> tensors) const {
  const auto is_among = [&](const std::string& name) { return tensors.contains(name); };
  for (const SourceNode& node : contents_->nodes) {
    if (std::ranges::any_of(node.reads(), is_among))
      tensors.insert(node.proto.output().begin(), node.proto.output().end());
  }
  return tensors;
}

NamedTensors Model::take_matrices() {
  std::unordered_set<std::string> codes;
  for_each_node(contents_->nodes, [&](const SourceNode& node) {
    if (operator_of(node.proto) == "com.microsoft.MatMulNBits") codes.insert(node.proto.input(1));
    if (operator_of(node.proto) != "com.microsoft.QMoE") return;
    for (int i = 2; i <= 8 && i < node.proto.input_size(); i += 3)
      codes.insert(node.proto.input(i));
  });
  NamedTensors matrices;
  for (const auto& [name, weight] : contents_->weights) {
    const auto long_axes = std::ranges::count_if(weight.shape(), [](auto n) { return n > 1; });
    if ((!is_float(weight.dtype()) && !codes.contains(name)) || long_axes < 2 ||
        weight.count() == 0)
      continue;
    contents_->taken[name] = weight.type();
    matrices[name] = weight;
  }
  std::erase_if(contents_->weights,
                [&](const auto& entry) { return matrices.contains(entry.first); });
  return matrices;
}

void Model::keep_whole_caches() {
  for_each_node(contents_->nodes, [](SourceNode& node) {
    for (proto::AttributeProto& attribute : *node.proto.mutable_attribute()) {
      if (attribute.name() == "sliding_window_cache") attribute.set_i(0);
    }
  });
}

graph::Graph Model::import(const graph::InputTypes& input_types, const FoldLimits& limits,
                           const graph::Decisions* decisions) const {
  return convert_model(*contents_, input_types, decisions, limits, nullptr);
}

graph::Graph Model::import_symbolic(const graph::InputTypes& example,
                                    const graph::Decisions* decisions) const {
  return convert_model(*contents_, example, decisions, {}, std::make_shared<graph::Symbols>());
}

graph::Folder Model::folder() const {
  return [budget = contents_->budget({})](const graph::Op& op,
                                          std::span<const Tensor> operands) mutable {
    return budget.fold(op, operands);
  };
}

}  // namespace tw::onnx
