#pragma once

#include <string>

#include "driver/tensor_files.h"

namespace tw {

struct LoadedModel {
  graph::Graph graph;
  NamedTensors inputs;  // Empty if no files were given.
};

/// Loads an ONNX file or "builtin:NAME", at the shapes that `dimensions` and the input files give.
LoadedModel load_model(const std::string& model, const graph::Dimensions& dimensions,
                       const InputFiles& files);

/// The same, at the shapes of `inputs`.
graph::Graph load_model(const std::string& model, const NamedTensors& inputs);

/// The inputs of a graph, at the shapes that it has.
std::vector<graph::InputSpec> fixed_inputs(const graph::Graph& graph);

/// Reads the inputs of a graph whose shapes are fixed already.
NamedTensors read_inputs(const graph::Graph& graph, const InputFiles& files);

}  // namespace tw
