#pragma once

#include "graph/graph.h"
#include "targets/cuda/arguments.h"

namespace tw::gpu {

/// How a model's float matrices are held.
struct Formats {
  DType precision = DType::kF16;  // Or kBF16, kI8 or kI4.
  std::int64_t vocabulary = 0;    // Of a decoder.

  Format of(std::int64_t inner, std::int64_t columns, const graph::Origin& origin) const;
};

/// Gives the model the values of those weights that become integers. It can then be the reference.
void round_weights(graph::Graph& model, const Formats& formats);

}  // namespace tw::gpu
