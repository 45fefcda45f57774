#include "onnx/model.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "onnx/baked_sizes.h"
#include "onnx/converters.h"
#include "onnx/model_file.h"
#include "support/error.h"
#include "support/mapped_file.h"
#include "support/memory.h"

namespace tw::onnx {
namespace {

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

const Converters& converters() {
  static const Converters table = [] {
    Converters all;
    add_pointwise_converters(all);
    add_shape_converters(all);
    add_axis_converters(all);
    add_product_converters(all);
    add_resize_converter(all);
    return all;
  }();
  return table;
}

int standard_opset(const proto::ModelProto& model) {
  for (const auto& entry : model.opset_import()) {
    if (!is_standard(entry.domain())) continue;
    require(entry.version() >= kOldestOpset && entry.version() <= kNewestOpset,
            "the model uses opset {}; opsets {} to {} are supported", entry.version(), kOldestOpset,
            kNewestOpset);
    return static_cast<int>(entry.version());
  }
  fail("the model imports no standard opset");
}

void refuse_unsupported(const proto::GraphProto& graph) {
  std::map<std::string, std::vector<std::string>> unsupported;
  for (const auto& node : graph.node()) {
    if (is_standard(node.domain()) && converters().contains(node.op_type())) continue;
    const std::string prefix = is_standard(node.domain()) ? "" : node.domain() + ".";
    unsupported[prefix + node.op_type()].push_back(fmt::format("'{}'", origin_of(node).name));
  }
  std::string list;
  for (auto& [type, names] : unsupported) {
    constexpr std::size_t kShown = 8;
    const std::size_t count = names.size();
    names.resize(std::min(count, kShown));
    list += fmt::format("\n  {}: {}", type, fmt::join(names, ", "));
    if (count > kShown) list += fmt::format(" and {} more", count - kShown);
  }
  require(list.empty(), "the model uses unsupported operators:{}", list);
}

graph::InputSpec read_input(const proto::ValueInfoProto& info) {
  const auto& type = info.type().tensor_type();
  require(info.type().has_tensor_type() && type.has_shape(), "it is not a tensor of known rank");
  graph::InputSpec spec{info.name(), dtype_of(type.elem_type()), {}};
  for (const auto& dim : type.shape().dim()) {
    if (dim.has_dim_value() && dim.dim_value() >= 0) {
      spec.dimensions.push_back({dim.dim_value(), {}});
    } else if (dim.dim_param().empty()) {
      spec.dimensions.push_back({0, fmt::format("{}.{}", info.name(), spec.dimensions.size())});
    } else {
      spec.dimensions.push_back({0, dim.dim_param()});
    }
  }
  return spec;
}

/// Any number of tensors may name the same bytes, so the files' sizes are no bound.
void require_memory_for_external_data(const proto::GraphProto& graph) {
  std::int64_t bytes = 0;
  const auto add = [&](const proto::TensorProto& tensor) {
    try {
      if (tensor.data_location() == proto::TensorProto::EXTERNAL) bytes += type_of(tensor).bytes();
    } catch (const Error&) {  // Reading it will say where the fault is.
    }
  };
  for (const proto::TensorProto& weight : graph.initializer()) add(weight);
  for (const auto& node : graph.node()) {
    for (const auto& attribute : node.attribute()) add(attribute.t());
  }
  require_memory(bytes, "the model's external data");
}

}  // namespace

struct Model::Contents {
  explicit Contents(const std::filesystem::path& path)
      : model(read_model_file(path)), folder(path) {}

  proto::ModelProto model;  // Its initializers have moved to `weights`.
  DataFolder folder;
  MappedFiles mapped;
  int opset = 0;
  NamedTensors weights;
  std::map<std::string, TensorType> taken;
  std::vector<graph::InputSpec> inputs;
};

Model::Model(const std::filesystem::path& path, ExternalData data) {
  auto contents = std::make_shared<Contents>(path);
  contents->opset = standard_opset(contents->model);
  proto::GraphProto& graph = *contents->model.mutable_graph();
  refuse_unsupported(graph);
  require(graph.sparse_initializer_size() == 0, "sparse initializers are not supported");
  require_memory_for_external_data(graph);
  MappedFiles* const mapped = data == ExternalData::kMap ? &contents->mapped : nullptr;
  for (proto::TensorProto& weight : *graph.mutable_initializer()) {
    const std::string name = weight.name();
    contents->weights[name] =
        in_context([&] { return fmt::format("weight '{}'", name); },
                   [&] { return read_tensor(std::move(weight), contents->folder, mapped); });
  }
  for (const auto& info : graph.input()) {
    if (contents->weights.contains(info.name())) continue;
    contents->inputs.push_back(in_context([&] { return fmt::format("input '{}'", info.name()); },
                                          [&] { return read_input(info); }));
  }
  contents_ = std::move(contents);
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

NamedTensors Model::take_matrices() {
  NamedTensors matrices;
  for (const auto& [name, weight] : contents_->weights) {
    const auto long_axes = std::ranges::count_if(weight.shape(), [](auto n) { return n > 1; });
    if (!is_float(weight.dtype()) || long_axes < 2 || weight.count() == 0) continue;
    contents_->taken[name] = weight.type();
    matrices[name] = weight;
  }
  std::erase_if(contents_->weights,
                [&](const auto& entry) { return matrices.contains(entry.first); });
  return matrices;
}

void Model::require_files_unchanged() const {
  for (const auto& [path, mapping] : contents_->mapped) {
    if (const auto file = mapping.lock()) file->require_unchanged();
  }
}

graph::Graph Model::import(const std::vector<TensorType>& input_types,
                           const FoldLimits& limits) const {
  FoldBudget budget(limits);
  for (const auto& [name, type] : contents_->taken) budget.allow_for(type);
  for (const auto& [name, tensor] : contents_->weights) budget.allow_for(tensor.type());
  graph::Builder builder([&](const graph::Op& op, std::span<const Tensor> operands) {
    return budget.fold(op, operands);
  });
  std::unordered_map<std::string, ValueId> values;
  const auto define = [&](const std::string& name, ValueId id) {
    require(values.emplace(name, id).second, "tensor '{}' is defined twice", name);
    builder.suggest_name(id, name);
  };
  const auto find = [&](const std::string& name) {
    require(values.contains(name), "tensor '{}' is used before anything defines it", name);
    return values.at(name);
  };
  for (std::size_t i = 0; i < inputs().size(); ++i) {
    const std::string& name = inputs()[i].name;
    define(name, in_context([&] { return fmt::format("input '{}'", name); },
                            [&] { return builder.input(name, input_types.at(i)); }));
  }
  for (const auto& [name, type] : contents_->taken) define(name, builder.input(name, type));
  for (const auto& [name, tensor] : contents_->weights) define(name, builder.constant(tensor));

  const auto convert = [&](const proto::NodeProto& node) {
    builder.set_origin(origin_of(node));
    std::vector<std::optional<ValueId>> operands;
    for (const std::string& name : node.input())
      operands.push_back(name.empty() ? std::nullopt : std::optional(find(name)));
    const NodeView view(node, std::move(operands), contents_->opset, contents_->folder, builder,
                        budget);
    const Results results = converters().at(node.op_type())(builder, view);
    require(builder.graph().values.size() <= kMostTensors,
            "the graph grows past the limit of {} tensors", kMostTensors);
    for (int i = 0; i < node.output_size(); ++i) {
      if (node.output(i).empty()) continue;
      require(i < std::ssize(results), "output {} is not supported", i);
      define(node.output(i), results[i]);
    }
  };
  const auto value_called = [&](const std::string& name) {
    return values.contains(name) ? &builder.graph().values[values.at(name)] : nullptr;
  };
  const proto::GraphProto& source = contents_->model.graph();
  for (int i = 0; i < source.node_size(); ++i) {
    try {
      convert(source.node(i));
    } catch (const Error& error) {
      fail("{}: {}{}", to_string(origin_of(source.node(i))), error.what(),
           explain_baked_size({source, i, inputs(), input_types, value_called}));
    }
  }
  for (const auto& output : source.output()) builder.output(output.name(), find(output.name()));
  return std::move(builder).finish();
}

}  // namespace tw::onnx
