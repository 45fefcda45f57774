#pragma once

#include "graph/graph.h"
#include "targets/cpu/program.h"
#include "targets/cpu/weights.h"

namespace tw::cpu {

/// Cuts a graph without Repeat into tasks for `threads` threads. Its first `inputs` inputs are the
/// program's, and the others are constants that `weights` holds. It can run once `weights` has
/// packed what it asks for.
Program lower(const graph::Graph& graph, std::size_t inputs, Weights& weights, int threads);

}  // namespace tw::cpu
