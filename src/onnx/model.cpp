#include "onnx/model.h"

#include <fmt/format.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <set>
#include <unordered_map>

#include "onnx/converters.h"
#include "onnx/tensors.h"
#include "reference/interpreter.h"
#include "support/error.h"
#include "support/files.h"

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

graph::Origin origin_of(const proto::NodeProto& node) {
  return {node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name(),
          node.op_type()};
}

proto::ModelProto parse(const std::filesystem::path& path) {
  const std::string file = path.string();
  require(size_of_file(path) <= std::numeric_limits<int>::max(),
          "'{}' is past protobuf's limit of 2 GiB; save the model with external data", file);
  const std::string start = read_file(path, 0, std::min<std::int64_t>(size_of_file(path), 64));
  require(!start.empty(), "'{}' is empty", file);
  require(!start.starts_with("version https://git-lfs"),
          "'{}' is a Git LFS pointer, not the model; fetch it with 'git lfs pull'", file);
  // Streamed, so that the weights are in memory only once.
  std::ifstream bytes(path, std::ios::binary);
  google::protobuf::io::IstreamInputStream stream(&bytes, 1 << 18);
  proto::ModelProto model;
  require(
      model.ParseFromZeroCopyStream(&stream) && model.has_graph() && model.opset_import_size() > 0,
      "'{}' is cut short, damaged or not an ONNX model", file);
  require(model.graph().output_size() > 0, "'{}' has no outputs", file);
  return model;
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

}  // namespace

struct Model::Contents {
  proto::ModelProto model;  // Its initializers have moved to `weights`.
  std::filesystem::path folder;
  int opset = 0;
  NamedTensors weights;
  std::map<std::string, TensorType> taken;
  std::vector<graph::InputSpec> inputs;
};

Model::Model(const std::filesystem::path& path) {
  auto contents = std::make_shared<Contents>();
  contents->model = parse(path);
  contents->folder = path.parent_path();
  contents->opset = standard_opset(contents->model);
  proto::GraphProto& graph = *contents->model.mutable_graph();
  refuse_unsupported(graph);
  require(graph.sparse_initializer_size() == 0, "sparse initializers are not supported");
  for (proto::TensorProto& weight : *graph.mutable_initializer()) {
    const std::string name = weight.name();
    contents->weights[name] =
        in_context([&] { return fmt::format("weight '{}'", name); },
                   [&] { return read_tensor(std::move(weight), contents->folder); });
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

graph::Graph Model::import(const std::vector<TensorType>& input_types) const {
  graph::Builder builder(reference::evaluate);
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

  const proto::GraphProto& source = contents_->model.graph();
  for (const auto& node : source.node()) {
    builder.set_origin(origin_of(node));
    in_context([&] { return to_string(origin_of(node)); },
               [&] {
                 std::vector<std::optional<ValueId>> operands;
                 for (const std::string& name : node.input()) {
                   operands.push_back(name.empty() ? std::nullopt : std::optional(find(name)));
                 }
                 const NodeView view(node, std::move(operands), contents_->opset, contents_->folder,
                                     builder);
                 const Results results = converters().at(node.op_type())(builder, view);
                 for (int i = 0; i < node.output_size(); ++i) {
                   if (node.output(i).empty()) continue;
                   require(i < std::ssize(results), "output {} is not supported", i);
                   define(node.output(i), results[i]);
                 }
               });
  }
  for (const auto& output : source.output()) builder.output(output.name(), find(output.name()));
  return std::move(builder).finish();
}

}  // namespace tw::onnx
