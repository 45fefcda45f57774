#pragma once

#include "tiled/lower.h"

namespace tw::tiled {

/// Computes what follows from the weights alone, which `lower` would compute again at each shape:
/// a table of positions times a matrix, say, or depthwise filters in the order that their kernel
/// reads. Views of a weight stay. The arguments are as for `lower`, but the graph may be symbolic.
graph::Graph fold_weights(const graph::Graph& graph, std::size_t inputs,
                          const WeightSource& weights);

}  // namespace tw::tiled
