#include "driver/model.h"

#include "driver/model_source.h"
#include "support/error.h"

namespace tw {
namespace {

/// `inputs_for` gives the tensors for the model's declared inputs, or none.
template <class InputsFor>
LoadedModel load(const std::string& model, graph::Dimensions dimensions, InputsFor inputs_for) {
  const ModelSource source(model);
  NamedTensors inputs = inputs_for(source.inputs());
  if (source.is_builtin() && inputs.empty()) dimensions.emplace("batch", 1);
  graph::Graph graph = source.import(graph::resolve(source.inputs(), dimensions, inputs));
  return {std::move(graph), std::move(inputs)};
}

}  // namespace

LoadedModel load_model(const std::string& model, const graph::Dimensions& dimensions,
                       const InputFiles& files) {
  return load(model, dimensions, [&](const std::vector<graph::InputSpec>& specs) {
    return read_inputs(specs, files);
  });
}

graph::Graph load_model(const std::string& model, const NamedTensors& inputs) {
  const auto all_given = [&](const std::vector<graph::InputSpec>& specs) {
    for (const graph::InputSpec& spec : specs) {
      require(inputs.contains(spec.name) || spec.has_default,
              "'{}' needs input '{}', which the package does not take", model, spec.name);
    }
    return inputs;
  };
  return load(model, {}, all_given).graph;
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

}  // namespace tw
