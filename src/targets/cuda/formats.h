#pragma once

#include "targets/cuda/rounded_matrix.h"
#include "tiled/lower.h"

namespace tw::gpu {

/// How a model's float matrices are held.
struct Formats {
  DType precision = DType::kF16;  // Or kBF16, kI8 or kI4.
  std::int64_t vocabulary = 0;    // Of a decoder.

  Format of(std::int64_t inner, std::int64_t columns, const graph::Origin& origin) const;
  /// For a product with a constant right operand.
  Format of(const tiled::Operator& product) const;
};

/// Null unless it is a product with a constant right operand.
const tiled::Product::Columns* columns_of(const tiled::Operator& op);

RoundedMatrix rounded_matrix(const tiled::Program& program, const tiled::Operator& product,
                             const Formats& formats, const tiled::WeightSource& weights);

// These give a model, as floats, the values of the weights that the device holds as integers. It
// can then be the reference.
void round_weights(graph::Graph& model, const Formats& formats);
void round_weights(tiled::Program& program, const Formats& formats,
                   const tiled::WeightSource& weights);

}  // namespace tw::gpu
