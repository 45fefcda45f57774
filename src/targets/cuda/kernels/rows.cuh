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
  __device__ __forceinline__ RowNorm norm(bool centred, float epsilon) const {
    const auto count = static_cast<float>(width_);
    // From the first value on, so that a row of equal values has exactly that mean.
    const float start = x_[0];
    const float mean = centred ? start + sum([&](float x) { return x - start; }) / count : 0;
    return {mean, rsqrtf(sum([&](float x) { return (x - mean) * (x - mean); }) / count + epsilon)};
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

/// A norm of rows that fit in registers, which makes one trip to memory. Each row has one warp, or
/// the whole crew.
template <bool kSharesRows>
__device__ __noinline__ void normalize_in_registers(const AlongRows& arguments) {
  constexpr Int kSharers = kSharesRows ? kThreads : kLanes;
  const AlongRows& op = in_shared(arguments);
  const Int width = op.extents.along[kColumnAxis];
  const float* gains = op.gain;
  const float* biases = op.bias;
  const auto column = [](Int i) { return 4 * (i * kSharers + thread_id() % kSharers); };
  const auto mean_of = [&](float own) {
    float sum = sum_of_lanes(own);
    if constexpr (kSharesRows) {
      float* by_warp = Task::scratch<float>();
      if (lane_id() == 0) by_warp[warp_id()] = sum;
      Task::sync();
      sum = sum_of_lanes<kWarps>(by_warp[lane_id() % kWarps]);
      Task::sync();
    }
    return sum / static_cast<float>(width);
  };
#pragma unroll 1
  for (Int row = thread_id() / kSharers; row < op.extents.along[kRowAxis];
       row += kThreads / kSharers) {
    const float* from = &element(op.x, Cell{row, 0});
    float* to = &element(op.out, Cell{row, 0});
    const float start = *from;  // As in WarpRow::norm.
    float4 x[kFoursInRegisters];
    float4 gain[kFoursInRegisters];
    float4 bias[kFoursInRegisters];
#pragma unroll
    for (Int i = 0; i < kFoursInRegisters; ++i) {
      x[i] = load_four(from, 1, column(i), width, true);
      gain[i] = load_four(gains, 1, column(i), width, true);
      bias[i] = load_four(biases, 1, column(i), width, true);
    }
    const auto mean_over_row = [&](auto term) {
      float sum = 0;
#pragma unroll
      for (Int i = 0; i < kFoursInRegisters; ++i) {
        if (column(i) < width) sum += term(x[i].x) + term(x[i].y) + (term(x[i].z) + term(x[i].w));
      }
      return mean_of(sum);
    };
    const float mean = op.kind == AlongRows::kRmsNorm
                           ? 0
                           : start + mean_over_row([&](float v) { return v - start; });
    const RowNorm norm{
        mean, rsqrtf(mean_over_row([&](float v) { return (v - mean) * (v - mean); }) + op.epsilon)};
#pragma unroll
    for (Int i = 0; i < kFoursInRegisters; ++i) {
      if (column(i) < width)
        *reinterpret_cast<float4*>(to + column(i)) = norm.apply(x[i], gain[i], bias[i]);
    }
  }
}

inline __device__ __noinline__ void along_any_rows(const AlongRows& arguments) {
  const AlongRows& op = in_shared(arguments);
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
      const RowNorm norm = row.norm(op.kind == AlongRows::kLayerNorm, op.epsilon);
      const float* gain = op.gain;
      const float* bias = op.bias;
      row.each([&](Int k, float x) { out[k] = norm.apply(x, gain[k], bias[k]); });
    } else {
      const float result = op.kind == AlongRows::kMax ? row.largest() : row.sum([](float x) {
        return x;
      }) / (op.kind == AlongRows::kMean ? count : 1);
      if (lane_id() == 0) *out = result;
    }
  }
}

__device__ __forceinline__ void along_rows(const AlongRows& op) {
  const Int fours = op.extents.along[kColumnAxis] / 4;
  if (!op.is_vector_norm || fours > kFoursInRegisters * kThreads) return along_any_rows(op);
  const bool shares_rows = fours > kFoursInRegisters * kLanes;
  shares_rows ? normalize_in_registers<true>(op) : normalize_in_registers<false>(op);
}

__device__ inline void prefetch_constants(const AlongRows& op) {
  if (op.gain == nullptr) return;
  prefetch_floats(op.gain, op.extents.along[kColumnAxis]);
  prefetch_floats(op.bias, op.extents.along[kColumnAxis]);
}

}  // namespace tw::gpu
