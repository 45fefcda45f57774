#pragma once

#include "graph/graph.h"
#include "graph/signature.h"

namespace tw::tiled {

/// Rewrites a legal, static graph for one value of its input `mask`, [sequences, length], so that
/// it computes nothing for a token where that is 0. An output with a row for each token has zeros
/// for those. `declared` are the model's inputs.
///
/// Each operator on tokens becomes one on the real tokens' rows, and attention runs by sequence.
/// Throws Error, naming the node, if anything that is kept could read a token that is skipped.
graph::Graph skip_padding(const graph::Graph& graph, std::span<const graph::InputSpec> declared,
                          const std::string& mask, const Tensor& value);

}  // namespace tw::tiled
