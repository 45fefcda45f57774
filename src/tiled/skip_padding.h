#pragma once

#include "graph/graph.h"

namespace tw::tiled {

/// Rewrites a legal, static graph for one value of its input `mask`, [sequences, length], so that
/// it computes nothing for a token where that is 0. Outputs have zeros for such tokens.
///
/// Each operator on tokens becomes one on the real tokens' rows, and attention runs by sequence.
/// Throws Error, naming the node, if anything that is kept could read a token that is skipped.
graph::Graph skip_padding(const graph::Graph& graph, const std::string& mask, const Tensor& value);

}  // namespace tw::tiled
