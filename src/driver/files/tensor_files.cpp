#include "driver/files/tensor_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "driver/files/array_source.h"
#include "io/npy.h"
#include "support/error.h"
#include "support/file_batch.h"
#include "support/memory.h"
#include "support/random.h"

namespace tw {
namespace {

std::string file_name(const std::string& name) { return flat_name(name) + ".npy"; }

void refuse_unknown(const std::vector<graph::InputSpec>& inputs, const std::string& name) {
  std::vector<std::string_view> names;
  names.reserve(inputs.size());
  for (const graph::InputSpec& input : inputs) names.push_back(input.name);
  require(std::ranges::find(names, name) != names.end(),
          "the model has no input '{}'; its inputs are {}", name, fmt::join(names, ", "));
}

/// It holds every int64 and every uint64.
__extension__ using ExactInteger = __int128;

/// Refuses a conversion that changed an integer, or made a finite float infinite.
template <class Wide>
void refuse_loss(const std::string& name, const Tensor& given, const Tensor& converted) {
  require_memory(2 * given.count() * std::int64_t{sizeof(Wide)}, fmt::format("input '{}'", name));
  const std::vector<Wide> before = given.to<Wide>();
  const std::vector<Wide> after = converted.to<Wide>();
  for (std::size_t i = 0; i < before.size(); ++i) {
    const bool kept = std::is_same_v<Wide, ExactInteger>
                          ? before[i] == after[i]
                          : std::isinf(double(before[i])) == std::isinf(double(after[i]));
    require(kept, "input '{}' is {}, which cannot hold the {} value {} at position {}", name,
            name_of(converted.dtype()), name_of(given.dtype()), before[i], i);
  }
}

Tensor as_declared(const graph::InputSpec& input, const Tensor& given) {
  if (given.dtype() == input.dtype) return given;
  // Token ids for pixels, or a 0/1 mask for an additive one, would run and give nonsense.
  require(is_float(given.dtype()) == is_float(input.dtype),
          "input '{0}' has the wrong type: the model takes {1}, but was given {2}\n"
          "  help: if these are the right values, convert them with astype('{1}')",
          input.name, name_of(input.dtype), to_string(given.type()));
  Tensor converted = given.cast(input.dtype);
  is_float(input.dtype) ? refuse_loss<double>(input.name, given, converted)
                        : refuse_loss<ExactInteger>(input.name, given, converted);
  return converted;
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

NamedTensors conform(const std::vector<graph::InputSpec>& inputs, NamedTensors given) {
  for (const auto& [name, tensor] : given) refuse_unknown(inputs, name);
  std::vector<std::string_view> missing;
  for (const graph::InputSpec& input : inputs) {
    if (!given.contains(input.name) && !input.has_default) missing.push_back(input.name);
  }
  require(missing.empty(), "no value was given for input{} '{}'", missing.size() == 1 ? "" : "s",
          fmt::join(missing, "', '"));
  for (const graph::InputSpec& input : inputs) {
    if (const auto found = given.find(input.name); found != given.end())
      found->second = as_declared(input, found->second);
  }
  return given;
}

NamedTensors read_arrays(const std::vector<graph::InputSpec>& inputs, const InputFiles& files) {
  for (const auto& [name, path] : files.named) refuse_unknown(inputs, name);
  NamedTensors tensors;
  if (files.folder.empty() && files.named.empty()) return tensors;
  std::optional<ArraySource> source;
  if (!files.folder.empty()) source.emplace(files.folder, inputs);
  const auto left_to_source = std::ranges::count_if(inputs, [&](const graph::InputSpec& input) {
    return !input.has_default && !files.named.contains(input.name);
  });
  const auto read = [&](const std::string& name) {
    if (!files.named.contains(name)) return source->read(name, left_to_source == 1);
    const std::filesystem::path& path = files.named.at(name);
    return NpzFile::is_one(path) ? ArraySource(path, inputs).read(name, true) : read_npy(path);
  };
  for (const graph::InputSpec& input : inputs) {
    if (input.has_default && !files.named.contains(input.name) &&
        !(source && source->has(input.name)))
      continue;
    require(source || files.named.contains(input.name),
            "input '{0}' has no file; add --input {0}=FILE.npy", input.name);
    tensors[input.name] = in_context([&] { return fmt::format("input '{}'", input.name); },
                                     [&] { return read(input.name); });
  }
  return tensors;
}

NamedTensors read_inputs(const std::vector<graph::InputSpec>& inputs, const InputFiles& files) {
  NamedTensors found = read_arrays(inputs, files);
  return found.empty() ? found : conform(inputs, std::move(found));
}

std::vector<graph::InputSpec> fixed_inputs(const graph::Graph& graph) {
  std::vector<graph::InputSpec> specs;
  for (const graph::ValueId id : graph.inputs) {
    std::vector<graph::InputSpec::Dimension> dimensions;
    for (const std::int64_t extent : graph.type(id).shape) dimensions.push_back({extent, {}});
    specs.push_back({graph.values[id].name, graph.type(id).dtype, std::move(dimensions)});
  }
  return specs;
}

NamedTensors read_inputs(const graph::Graph& graph, const InputFiles& files) {
  auto specs = fixed_inputs(graph);
  for (const std::string& name : graph.defaulted_inputs) specs.push_back({name, {}, {}, true});
  const NamedTensors found = read_arrays(specs, files);
  for (const std::string& name : graph.defaulted_inputs) {
    require(!found.contains(name),
            "input '{}' has a file, but its default was fixed when the model was compiled\n"
            "  help: compile it again with the input files",
            name);
  }
  NamedTensors inputs = found.empty() ? found : conform(specs, found);
  graph::resolve(specs, {}, inputs);  // Refuses a wrong shape or type.
  return inputs;
}

void write_outputs(const std::filesystem::path& folder, const NamedTensors& outputs) {
  std::set<std::string> files;
  for (const auto& [name, tensor] : outputs) {
    require(tensor.dtype() != DType::kBF16,
            "output '{}' is bfloat16, which a .npy file cannot hold\n"
            "  help: end the model with a Cast to float32, or run it in a session",
            name);
    require(files.insert(file_name(name)).second, "two outputs would both be written to '{}'",
            file_name(name));
  }
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  require(!error, "cannot create '{}': {}", folder.string(), error.message());
  FileBatch batch;
  for (const auto& [name, tensor] : outputs) {
    batch.add(folder / file_name(name), {npy_header(tensor.type()), tensor.bytes()});
  }
  batch.commit();
}

NamedTensors seeded_inputs(const graph::Graph& graph) {
  const auto sizes = table_sizes(graph);
  Rng rng(0);
  NamedTensors inputs;
  for (const graph::ValueId id : graph.inputs) {
    const TensorType& type = graph.type(id);
    require_memory(type.count() * std::int64_t{sizeof(float)} + type.bytes(),
                   fmt::format("input '{}'", graph.values[id].name));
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
