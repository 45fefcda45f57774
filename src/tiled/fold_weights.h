#pragma once

#include "tiled/lower.h"

namespace tw::tiled {

/// Computes what follows from the weights alone and is the same at every shape, such as a table of
/// positions times a matrix, which `lower` would compute again for each. Views of a weight stay.
/// The arguments are as for `lower`, but the graph may be symbolic.
graph::Graph fold_weights(const graph::Graph& graph, std::size_t inputs,
                          const WeightSource& weights);

}  // namespace tw::tiled
