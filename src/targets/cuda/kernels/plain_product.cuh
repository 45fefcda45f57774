#pragma once

#include "targets/cuda/kernels/expression.cuh"
#include "targets/cuda/kernels/left_operand.cuh"

namespace tw::gpu {

/// A depthwise convolution, or a pool.
__device__ inline float by_channel(const PlainProduct& op, const Index& at) {
  const bool sums = op.reduction != Reduction::kMax;
  const Int column = at.along[kColumnAxis];
  float so_far = sums ? 0 : -INFINITY;
  for (Int tap = 0; tap < op.inner; ++tap) {
    const Int pixel = pixel_of(op.left.windows, at.along[kRowAxis], tap);
    if (pixel == kInPadding) continue;
    const float x = element(op.left.view, {0, 0, pixel, column});
    const float weight = op.right.data != nullptr ? element(op.right, {0, 0, tap, column}) : 1;
    so_far = sums ? so_far + x * weight : larger(x, so_far);
  }
  return so_far;
}

/// For what the tensor cores would round too much, or have no packed operand for. A thread makes
/// one result at a time.
inline __device__ __noinline__ void plain_product(const PlainProduct& op,
                                                  RowStatistics& statistics) {
  if (op.left.gain != nullptr)
    take_statistics(op.left, op.extents.along[kRowAxis], op.inner, statistics);
  write_results<1>(op.out, op.extents, op.epilogue, [&](const Index& at) {
    if (op.by_channel) return by_channel(op, at);
    Index left = at;
    Index right = at;
    float sum = 0;
    for (Int k = 0; k < op.inner; ++k) {
      left.along[kColumnAxis] = right.along[kRowAxis] = k;
      sum += left_value(op.left, statistics, left) * element(op.right, right);
    }
    return sum;
  });
}

}  // namespace tw::gpu
