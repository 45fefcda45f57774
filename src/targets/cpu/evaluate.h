#pragma once

#include <span>

#include "graph/graph.h"

namespace tw::cpu {

/// `reference::evaluate`, but arithmetic in float32 runs on this target's kernels.
Tensor evaluate(const graph::Op& op, std::span<const Tensor> operands);

}  // namespace tw::cpu
