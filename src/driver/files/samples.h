#pragma once

#include <filesystem>
#include <vector>

#include "graph/graph.h"

namespace tw {

/// Sets of inputs for a graph, each in the order of its inputs. `folder` is what --inputs takes, or
/// a folder of those. An array may hold several samples, along a longer first axis or an extra one.
std::vector<std::vector<Tensor>> read_samples(const graph::Graph& graph,
                                              const std::filesystem::path& folder);

}  // namespace tw
