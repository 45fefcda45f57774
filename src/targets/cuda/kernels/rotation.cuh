#pragma once

#include "targets/cuda/kernels/common.cuh"

namespace tw::gpu {

/// What a rotation does to one column of a row.
struct Turn {
  __device__ __forceinline__ Turn(Int column, Int pairs, bool interleaved)
      : turns(column < 2 * pairs),
        is_first(interleaved ? column % 2 == 0 : column < pairs),
        other(turns ? column + (is_first ? 1 : -1) * (interleaved ? 1 : pairs) : column),
        angle(!turns        ? 0
              : interleaved ? column / 2
                            : min(column, other)) {}

  __device__ __forceinline__ float apply(float x, float other_x, float cosine, float sine) const {
    const float turned = x * cosine + (is_first ? -other_x : other_x) * sine;
    return turns ? turned : x;
  }

  bool turns, is_first;
  Int other, angle;  // Columns, of x and of the cosines.
};

inline __device__ __noinline__ void rotate(const Rotation& arguments) {
  const Rotation& op = in_shared(arguments);
  for (Int i = thread_id(); i < count_of(op.extents); i += kThreads) {
    const Index at = index_in(op.extents, i);
    const Turn turn(at.along[kColumnAxis], op.pairs, op.interleaved);
    const auto in_row = [&](const Operand& view, Int column) {
      return element(view, {at.along[0], at.along[1], at.along[kRowAxis], column});
    };
    element(op.out, at) = turn.apply(element(op.x, at), in_row(op.x, turn.other),
                                     in_row(op.cosines, turn.angle), in_row(op.sines, turn.angle));
  }
}

}  // namespace tw::gpu
