#pragma once

#include "graph/graph.h"
#include "tasks/program.h"
#include "tasks/weights.h"

namespace tw::tasks {

/// Cuts a graph without Repeat into tasks for `threads` threads. Those of its inputs that `weights`
/// holds are constants; the others are the program's inputs, in order. It can run once `weights`
/// has packed what it asks for.
Program lower(const graph::Graph& graph, Weights& weights, int threads);

}  // namespace tw::tasks
