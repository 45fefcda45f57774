#pragma once

#include <string>
#include <string_view>

#include "graph/graph.h"

namespace tw::graph {

/// A graph without Repeat as MessagePack, which is how a package stores its host program.
std::string serialize(const Graph& graph);

/// Type-checks every node again, and throws Error for anything malformed.
Graph deserialize(std::string_view bytes);

}  // namespace tw::graph
