#pragma once

#include "import/onnx/converters.h"
#include "support/error.h"

namespace tw::onnx {

/// From [batch, sequence, heads * size], if it is that, to [batch, heads, sequence, size].
inline ValueId split_heads(Builder& b, ValueId x, const Dim& heads) {
  if (b.rank(x) == 4) return x;
  require(b.rank(x) == 3, "an operand has rank {}, but must have rank 3 or 4", b.rank(x));
  require(heads > 0, "the number of heads is not positive");
  const Dims shape = b.dims(x);
  return b.swap_axes(b.reshape(x, {shape[0], shape[1], heads, shape[2] / heads}), 1, 2);
}

inline ValueId join_heads(Builder& b, ValueId x) {
  const Dims shape = b.dims(x);
  return b.reshape(b.swap_axes(x, 1, 2), {shape[0], shape[2], shape[1] * shape[3]});
}

/// Rotates [batch, heads, sequence, size] by the rows of the tables at positions [batch, sequence].
inline ValueId rotated(Builder& b, ValueId x, ValueId cosines, ValueId sines, ValueId positions,
                       bool interleaved) {
  require(b.rank(cosines) == 2 && b.rank(sines) == 2 && b.rank(positions) == 2,
          "the cosines, sines and positions must have rank 2");
  const Dims places = b.dims(positions);
  const ValueId spread = b.reshape(positions, {places[0], 1, places[1]});
  const auto rows_of = [&](ValueId table) {
    return b.add(graph::Gather{graph::Gather::Form::kSlices, 0}, {table, spread});
  };
  return b.add(graph::Rotary{interleaved}, {x, rows_of(cosines), rows_of(sines)});
}

}  // namespace tw::onnx
