#pragma once

#include "graph/graph.h"
#include "tasks/program.h"
#include "tasks/weights.h"

namespace tw::tasks {

/// Cuts a graph without Repeat into tasks for `threads` threads. Its first `inputs` inputs are the
/// program's, and the others are constants that `weights` holds. It can run once `weights` has
/// packed what it asks for.
Program lower(const graph::Graph& graph, std::size_t inputs, Weights& weights, int threads);

}  // namespace tw::tasks
