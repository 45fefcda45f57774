#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <cstring>
#include <cute/arch/mma_sm80.hpp>
#include <initializer_list>
#include <tilewright/cuda/task.cuh>
#include <type_traits>

#include "targets/cuda/arguments.h"

namespace tw::gpu {

using cuda::detail::PageReader;
using Task = cuda::PipelinedTask;

inline constexpr unsigned kAllLanes = ~0U;

__device__ inline Int thread_id() { return static_cast<Int>(threadIdx.x); }
__device__ inline Int lane_id() { return static_cast<Int>(threadIdx.x % kLanes); }
__device__ inline Int warp_id() { return static_cast<Int>(threadIdx.x / kLanes); }
// As the tensor cores number a lane: it is 4 g + t.
__device__ inline Int g() { return lane_id() / 4; }
__device__ inline Int t() { return lane_id() % 4; }

__device__ inline Int units_in(Int count, Int unit) { return (count + unit - 1) / unit; }

/// Of numbers that are not negative, and below 2^20. It is shorter than an integer division.
__device__ __forceinline__ Int quotient(Int dividend, Int divisor) {
  return static_cast<Int>(
      __fdividef(static_cast<float>(dividend) + 0.5F, static_cast<float>(divisor)));
}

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

/// For a function that is not inlined, and so does not know where its arguments are.
template <class T>
__device__ __forceinline__ const T& in_shared(const T& arguments) {
  __builtin_assume(__isShared(&arguments));
  return arguments;
}

inline constexpr Int kExponentBias = 127;
/// Both it and its negative give a normal float.
inline constexpr Int kLargestPower = 126;

__device__ __forceinline__ float power_of_two(Int power) {
  return bits_as<float>((kExponentBias + power) << 23);
}
/// From the bits of a float that is not negative. Above kExponentBias, it is not finite.
__device__ __forceinline__ Int power_in(std::uint32_t bits) {
  return static_cast<Int>(bits >> 23) - kExponentBias;
}

/// Two values in 16 bits each, with the first in the low ones.
__device__ __forceinline__ std::uint32_t to_pair(float2 x, bool is_bf16) {
  return is_bf16 ? bits_as<std::uint32_t>(__floats2bfloat162_rn(x.x, x.y))
                 : bits_as<std::uint32_t>(__floats2half2_rn(x.x, x.y));
}
__device__ __forceinline__ float2 from_pair(std::uint32_t pair, bool is_bf16) {
  return is_bf16 ? __bfloat1622float2(bits_as<__nv_bfloat162>(pair))
                 : __half22float2(bits_as<__half2>(pair));
}

/// The tensor cores' instruction for such pairs.
template <bool kIsBF16>
using SixteenBitProduct = std::conditional_t<kIsBF16, cute::SM80_16x8x16_F32BF16BF16F32_TN,
                                             cute::SM80_16x8x16_F32F16F16F32_TN>;

__device__ __forceinline__ float4 times(float4 x, float4 y) {
  return {x.x * y.x, x.y * y.y, x.z * y.z, x.w * y.w};
}
__device__ __forceinline__ float4 times(float4 x, float y) { return times(x, {y, y, y, y}); }
__device__ __forceinline__ float4 add_times(float4 sum, float4 x, float y) {
  return {sum.x + x.x * y, sum.y + x.y * y, sum.z + x.z * y, sum.w + x.w * y};
}

__device__ inline Int count_of(const Index& extents) {
  return extents.along[0] * extents.along[1] * extents.along[2] * extents.along[3];
}

/// Of the element with this number, counted in order.
__device__ __forceinline__ Index index_in(const Index& extents, Int number) {
  const auto take = [&](Int extent) {
    const Int rest = number < extent ? 0 : number / extent;
    const Int own = number - rest * extent;
    number = rest;
    return own;
  };
  const Int column = take(extents.along[3]);
  const Int row = take(extents.along[2]);
  const Int matrix = take(extents.along[1]);
  return {number, matrix, row, column};
}

__device__ __forceinline__ Int offset_in(const Operand& view, const Index& at) {
  return at.along[0] * view.strides[0] + at.along[1] * view.strides[1] +
         at.along[2] * view.strides[2] + at.along[3] * view.strides[3];
}
__device__ __forceinline__ float& element(const Operand& view, const Index& at) {
  return in_global(static_cast<float*>(view.data))[offset_in(view, at)];
}

/// A place in a view that is one matrix.
struct Cell {
  Int row, column;
};
__device__ __forceinline__ float& element(const Operand& view, Cell at) {
  return in_global(static_cast<float*>(
      view.data))[at.row * view.strides[kRowAxis] + at.column * view.strides[kColumnAxis]];
}

/// Four values of a row from `first` on, and zeros past its end.
__device__ __forceinline__ float4 load_four(const float* row, Int stride, Int first, Int size,
                                            bool is_vector) {
  if (is_vector)
    return first < size ? *in_global(reinterpret_cast<const float4*>(row + first)) : float4{};
  const auto one = [&](Int i) { return first + i < size ? row[(first + i) * stride] : 0.0F; };
  return {one(0), one(1), one(2), one(3)};
}

/// Only the first `count`, which is one at least.
__device__ __forceinline__ void store_four(float* to, Int stride, Int count, float4 x) {
  to[0] = x.x;
  if (count > 1) to[stride] = x.y;
  if (count > 2) to[2 * stride] = x.z;
  if (count > 3) to[3 * stride] = x.w;
}

/// A row's statistics, for either kind of norm.
struct RowNorm {
  float mean, inverse_deviation;

  __device__ __forceinline__ float apply(float x, float gain, float bias) const {
    return (x - mean) * inverse_deviation * gain + bias;
  }
  __device__ __forceinline__ float4 apply(float4 x, float4 gain, float4 bias) const {
    return {apply(x.x, gain.x, bias.x), apply(x.y, gain.y, bias.y), apply(x.z, gain.z, bias.z),
            apply(x.w, gain.w, bias.w)};
  }
};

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

/// Into L2, before a gate. The first warp does none of it, since it polls.
__device__ __forceinline__ void prefetch_floats(const float* first, Int count) {
  constexpr Int kLine = 32;
  if (thread_id() < kLanes) return;
#pragma unroll 1
  for (Int at = (thread_id() - kLanes) * kLine; at < count; at += (kThreads - kLanes) * kLine)
    cuda::detail::prefetch_to_l2(first + at);
}

}  // namespace tw::gpu
