#pragma once

#include <vector>

#include "graph/graph.h"

/// Graph to graph. Each pass keeps the outputs' meaning and the names of the values it keeps.
namespace tw::passes {

/// Computes equal things once, joins chains of reshapes, and drops the NaN guard after Softmax.
graph::Graph simplify(const graph::Graph& graph);

/// Replaces the exporters' spellings of LayerNorm, the GELUs and attention by those operators.
/// Anything that does not match exactly stays as it is.
graph::Graph recognize(const graph::Graph& graph);

/// Joins linear layers that read the same value, such as Q, K and V, into one and slices it:
///   x W1 + b1, x W2 + b2   becomes   y = x [W1 W2] + [b1 b2], y[:n1], y[n1:]
graph::Graph merge_projections(const graph::Graph& graph);

/// Rolls each run of identical layers into a Repeat. A run stays unrolled if anything after it
/// reads a layer other than the last.
graph::Graph roll_layers(const graph::Graph& graph);

/// The inverse of roll_layers.
graph::Graph unroll_layers(const graph::Graph& graph);

struct Partition {
  struct Result {
    bool on_host;
    int index;  // Among the outputs of that side.
  };
  /// Takes the model's inputs. Its first outputs are the inputs of `device`, in order.
  graph::Graph host;
  graph::Graph device;
  std::vector<Result> results;  // Where each output of the model comes from.
};

/// Gives the host only index and mask arithmetic, embedding lookup, and patch extraction on the
/// model's inputs.
Partition split_host(const graph::Graph& model);

}  // namespace tw::passes
