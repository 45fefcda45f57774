#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <cstring>
#include <tilewright/cuda/task.cuh>

#include "targets/cuda/arguments.h"

namespace tw::gpu {

using cuda::Task;

inline constexpr unsigned kAllLanes = ~0U;

__device__ inline Int thread_id() { return static_cast<Int>(threadIdx.x); }
__device__ inline Int lane_id() { return thread_id() % kLanes; }
__device__ inline Int warp_id() { return thread_id() / kLanes; }

__device__ inline Int units_in(Int count, Int unit) { return (count + unit - 1) / unit; }

template <class To, class From>
__device__ __forceinline__ To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

/// Arguments are in shared memory. Knowing that tensors are not, the compiler need not read the
/// arguments again after each store.
template <class T>
__device__ __forceinline__ T* in_global(T* pointer) {
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

__device__ inline Int count_of(const Index& extents) {
  return extents.along[0] * extents.along[1] * extents.along[2] * extents.along[3];
}

/// Of the element with this number, counted in order.
__device__ __forceinline__ Index index_in(const Index& extents, Int number) {
  Index at{};
#pragma unroll
  for (Int axis = kAxes - 1; axis >= 0; --axis) {
    if (number < extents.along[axis]) {
      at.along[axis] = number;
      break;
    }
    at.along[axis] = number % extents.along[axis];
    number /= extents.along[axis];
  }
  return at;
}

__device__ __forceinline__ Int offset_in(const Operand& view, const Index& at) {
  return at.along[0] * view.strides[0] + at.along[1] * view.strides[1] +
         at.along[2] * view.strides[2] + at.along[3] * view.strides[3];
}
__device__ __forceinline__ float& element(const Operand& view, const Index& at) {
  return in_global(static_cast<float*>(view.data))[offset_in(view, at)];
}

/// Four values of a row from `first` on, and zeros past its end.
__device__ __forceinline__ float4 load_four(const float* row, Int stride, Int first, Int size,
                                            bool is_vector) {
  if (is_vector)
    return first < size ? *in_global(reinterpret_cast<const float4*>(row + first)) : float4{};
  const auto one = [&](Int i) { return first + i < size ? row[(first + i) * stride] : 0.0F; };
  return {one(0), one(1), one(2), one(3)};
}

/// Unlike fmaxf, it keeps NaN.
__device__ __forceinline__ float larger(float a, float b) { return a > b || a != a ? a : b; }

/// Over each group of `kWidth` neighbouring lanes, all of which get the result.
template <Int kWidth = kLanes, class T, class Combine>
__device__ __forceinline__ T across_lanes(T x, Combine combine) {
#pragma unroll
  for (Int step = 1; step < kWidth; step *= 2) x = combine(x, __shfl_xor_sync(kAllLanes, x, step));
  return x;
}
template <Int kWidth = kLanes>
__device__ __forceinline__ float sum_of_lanes(float x) {
  return across_lanes<kWidth>(x, [](float a, float b) { return a + b; });
}

/// In all warps but the first, as the worker calls a prefetch.
__device__ inline void prefetch_bytes(const void* first, Int bytes) {
  constexpr Int kLine = 128;
  for (Int at = (thread_id() - kLanes) * kLine; at < bytes; at += (kThreads - kLanes) * kLine)
    cuda::detail::prefetch_to_l2(static_cast<const std::byte*>(first) + at);
}

}  // namespace tw::gpu
