#include "api/tensor_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "support/error.h"
#include "support/npy.h"
#include "support/random.h"

namespace tw {
namespace {

std::string file_name(std::string name) {
  std::ranges::replace(name, '/', '_');
  return name + ".npy";
}

/// For each value, the smallest table that it indexes, unchanged but for its shape and type; or 0.
IdVector<graph::ValueId, std::int64_t> table_sizes(const graph::Graph& graph) {
  IdVector<graph::ValueId, std::int64_t> sizes(graph.values.size());
  const auto limit = [&](graph::ValueId id, std::int64_t size) {
    if (size > 0 && (sizes[id] == 0 || size < sizes[id])) sizes[id] = size;
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (const auto* gather = node->as<graph::Gather>()) {
      const Shape& table = graph.type(node->inputs[0]).shape;
      const std::int64_t axes = gather->form == graph::Gather::Form::kTuples
                                    ? graph.type(node->inputs[1]).shape.back()
                                    : 1;
      for (std::int64_t axis = 0; axis < axes; ++axis)
        limit(node->inputs[1], table[gather->axis + axis]);
    } else if (node->as<graph::Reshape>() || node->as<Strided>() || node->as<graph::Cast>()) {
      limit(node->inputs[0], sizes[node->outputs[0]]);
    }
  }
  return sizes;
}

}  // namespace

NamedTensors read_inputs(const std::vector<graph::InputSpec>& inputs, const InputFiles& files) {
  std::set<std::string> names;
  for (const graph::InputSpec& input : inputs) names.insert(input.name);
  for (const auto& [name, path] : files.named) {
    require(names.contains(name), "the model has no input '{}'; its inputs are {}", name,
            fmt::join(names, ", "));
  }
  NamedTensors tensors;
  if (files.folder.empty() && files.named.empty()) return tensors;
  for (const std::string& name : names) {
    const bool named = files.named.contains(name);
    require(named || !files.folder.empty(), "input '{0}' has no file; add --input {0}=FILE.npy",
            name);
    tensors[name] = in_context(
        [&] { return fmt::format("input '{}'", name); },
        [&] { return read_npy(named ? files.named.at(name) : files.folder / file_name(name)); });
  }
  return tensors;
}

void write_outputs(const std::filesystem::path& folder, const NamedTensors& outputs) {
  std::set<std::string> files;
  for (const auto& [name, tensor] : outputs) {
    require(files.insert(file_name(name)).second, "two outputs would both be written to '{}'",
            file_name(name));
  }
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  require(!error, "cannot create '{}': {}", folder.string(), error.message());
  for (const auto& [name, tensor] : outputs) write_npy(folder / file_name(name), tensor);
}

NamedTensors seeded_inputs(const graph::Graph& graph) {
  const auto sizes = table_sizes(graph);
  Rng rng(0);
  NamedTensors inputs;
  for (const graph::ValueId id : graph.inputs) {
    const TensorType& type = graph.type(id);
    std::vector<float> values(type.count(), 1);
    if (is_float(type.dtype)) {
      rng.fill_normal(values, 1);
    } else if (sizes[id] > 0) {
      for (float& value : values) value = std::floor(rng.uniform() * static_cast<float>(sizes[id]));
    }
    inputs[graph.values[id].name] = Tensor::from(type, values);
  }
  return inputs;
}

std::vector<Tensor> in_input_order(const graph::Graph& graph, const NamedTensors& inputs) {
  std::vector<Tensor> ordered;
  ordered.reserve(graph.inputs.size());
  for (const graph::ValueId id : graph.inputs) ordered.push_back(inputs.at(graph.values[id].name));
  return ordered;
}

}  // namespace tw
