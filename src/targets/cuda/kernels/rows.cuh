#pragma once

#include "targets/cuda/kernels/common.cuh"

/// Operators that work along dense rows.
namespace tw::gpu {

/// One warp's row. Only the first pass over it goes further than L1.
class WarpRow {
 public:
  __device__ WarpRow(const float* x, Int width) : x_(x), width_(width) {}

  template <class Term>
  __device__ __forceinline__ float sum(Term term) const {
    float sum = 0;
    each([&](Int /*i*/, float x) { sum += term(x); });
    return sum_of_lanes(sum);
  }
  __device__ __forceinline__ float largest() const {
    float most = -INFINITY;
    each([&](Int /*i*/, float x) { most = larger(x, most); });
    return across_lanes(most, [](float a, float b) { return larger(a, b); });
  }
  template <class Visit>
  __device__ __forceinline__ void each(Visit visit) const {
#pragma unroll 8
    for (Int i = lane_id(); i < width_; i += kLanes) visit(i, x_[i]);
  }

 private:
  const float* x_;
  Int width_;
};

inline __device__ __noinline__ void along_rows(const AlongRows& op) {
  Index rows = op.extents;
  const Int width = rows.along[kColumnAxis];
  const auto count = static_cast<float>(width);
  rows.along[kColumnAxis] = 1;
  for (Int i = warp_id(); i < count_of(rows); i += kWarps) {
    const Index at = index_in(rows, i);
    const WarpRow row(&element(op.x, at), width);
    // No operator works in place, and saying so lets loads pass these stores.
    float* __restrict__ out = &element(op.out, at);
    if (op.kind == AlongRows::kSoftmax) {
      const float largest = row.largest();
      const float total = row.sum([&](float x) { return expf(x - largest); });
      row.each([&](Int k, float x) { out[k] = expf(x - largest) / total; });
    } else if (op.kind == AlongRows::kLayerNorm || op.kind == AlongRows::kRmsNorm) {
      // From the first value on, so that a row of equal values has exactly that mean.
      const float start = element(op.x, at);
      const float mean = op.kind == AlongRows::kRmsNorm
                             ? 0
                             : start + row.sum([&](float x) { return x - start; }) / count;
      const float variance = row.sum([&](float x) { return (x - mean) * (x - mean); }) / count;
      const float inverse = 1 / sqrtf(variance + op.epsilon);
      const float* gain = op.gain;
      const float* bias = op.bias;
      row.each([&](Int k, float x) { out[k] = (x - mean) * inverse * gain[k] + bias[k]; });
    } else {
      const float result = op.kind == AlongRows::kMax ? row.largest() : row.sum([](float x) {
        return x;
      }) / (op.kind == AlongRows::kMean ? count : 1);
      if (lane_id() == 0) *out = result;
    }
  }
}

__device__ inline void prefetch_constants(const AlongRows& op) {
  if (op.gain == nullptr) return;
  prefetch_bytes(op.gain, 4 * op.extents.along[kColumnAxis]);
  prefetch_bytes(op.bias, 4 * op.extents.along[kColumnAxis]);
}

inline __device__ __noinline__ void rotate(const Rotation& op) {
  for (Int i = thread_id(); i < count_of(op.extents); i += kThreads) {
    const Index at = index_in(op.extents, i);
    const Int column = at.along[kColumnAxis];
    float x = element(op.x, at);
    if (column < 2 * op.pairs) {
      const bool is_first = op.interleaved ? column % 2 == 0 : column < op.pairs;
      Index other = at;
      Index angle = at;
      other.along[kColumnAxis] += (is_first ? 1 : -1) * (op.interleaved ? 1 : op.pairs);
      angle.along[kColumnAxis] = op.interleaved ? column / 2 : column % op.pairs;
      const float turned = element(op.x, other) * element(op.sines, angle);
      x = x * element(op.cosines, angle) + (is_first ? -turned : turned);
    }
    element(op.out, at) = x;
  }
}

}  // namespace tw::gpu
