#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/signature.h"

namespace tw {

/// Where a model's inputs are to be read.
struct InputFiles {
  /// A folder of NAME.npy files, or an .npz file. It holds each input that is not in `named`.
  std::filesystem::path folder;
  std::map<std::string, std::filesystem::path> named;
};

/// `given`, with each tensor in its input's declared type. Floats convert to other floats, and
/// integers and booleans to each other. Throws Error for an unknown or a missing input, for any
/// other change of type, and for a value that the declared type cannot hold. Shapes are not
/// checked.
NamedTensors conform(const std::vector<graph::InputSpec>& inputs, NamedTensors given);

/// Every input as its file has it, or none if no file is given. One with a default may be absent.
NamedTensors read_arrays(const std::vector<graph::InputSpec>& inputs, const InputFiles& files);
/// The same, in their declared types.
NamedTensors read_inputs(const std::vector<graph::InputSpec>& inputs, const InputFiles& files);

/// The inputs of a graph, at the shapes that it has.
std::vector<graph::InputSpec> fixed_inputs(const graph::Graph& graph);
/// Reads the inputs of a graph whose shapes are fixed already.
NamedTensors read_inputs(const graph::Graph& graph, const InputFiles& files);

/// Writes NAME.npy for each. A slash in a name becomes an underscore. If one cannot be written, no
/// earlier file is replaced.
void write_outputs(const std::filesystem::path& folder, const NamedTensors& outputs);

/// The same values every time. Floats are N(0, 1), and integers that index a table are spread over
/// it. Other integers and booleans are 1, which as a mask hides nothing.
NamedTensors seeded_inputs(const graph::Graph& graph);

/// In the order of the graph's inputs.
std::vector<Tensor> in_input_order(const graph::Graph& graph, const NamedTensors& inputs);

}  // namespace tw
