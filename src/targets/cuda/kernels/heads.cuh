#pragma once

#include "targets/cuda/kernels/rotation.cuh"
#include "targets/cuda/kernels/rows.cuh"

/// Heads on their way into paged attention and into its cache: normalised, rotated and rounded.
namespace tw::gpu {

/// One warp calls `store(column, two values)` for each even column up to `padded`. Past `size` they
/// are zeros. `x` is the head, and `row` its row of the step.
template <class Store>
__device__ __forceinline__ void read_head(const Heads& heads, const float* x, Int row, Int size,
                                          Int padded, Store store) {
  const bool has_norm = heads.gain != nullptr;
  const bool turns = heads.pairs != 0;
  const RowNorm norm = has_norm ? WarpRow(x, size).norm(heads.centred, heads.epsilon) : RowNorm{};
  // What is absent reads x, and is dropped. With no branch, all loads wait together.
  const float* gain = in_global(has_norm ? heads.gain : x);
  const float* bias = in_global(has_norm ? heads.bias : x);
  const float* cosines = turns ? &element(heads.cosines, Cell{row, 0}) : x;
  const float* sines = turns ? &element(heads.sines, Cell{row, 0}) : x;
  const auto normal = [&](Int i) {
    const float normalised = norm.apply(x[i], gain[i], bias[i]);
    return has_norm ? normalised : x[i];
  };
  const auto value = [&](Int column) {
    const Int i = min(column, size - 1);
    const Turn turn(i, heads.pairs, heads.interleaved);
    const float turned =
        turn.apply(normal(i), normal(turn.other), cosines[turn.angle], sines[turn.angle]);
    return column < size ? turned : 0;
  };
#pragma unroll 1
  for (Int column = 2 * lane_id(); column < padded; column += 2 * kLanes)
    store(column, float2{value(column), value(column + 1)});
}

/// A layer's weights may have pushed even the angles out of L2.
__device__ __forceinline__ void prefetch_constants(const Heads& heads, Int row, Int size) {
  if (heads.gain != nullptr) {
    prefetch_floats(heads.gain, size);
    prefetch_floats(heads.bias, size);
  }
  if (heads.pairs == 0) return;
  prefetch_floats(&element(heads.cosines, Cell{row, 0}), heads.pairs);
  prefetch_floats(&element(heads.sines, Cell{row, 0}), heads.pairs);
}

__device__ __forceinline__ bool overflows(const CacheHead& head, float2 x) {
  const auto one = [](float value) { return fabsf(value) >= 65520 && fabsf(value) != INFINITY; };
  return !head.is_bf16 && (one(x.x) || one(x.y));
}

inline constexpr Int kNoOverflow = -1;
__device__ __forceinline__ void raise_any_overflow(Task& task, Int position) {
  if (position != kNoOverflow)
    task.raise("a key or a value is past float16's largest, 65,504", position);
}

__device__ __forceinline__ std::byte* page_of(std::byte* const* pages, Int position) {
  return in_global(in_global(pages)[position / kPageTokens]);
}

/// A thread takes four values at a time, and has several such on their way. Returns the position of
/// one that does not fit in the cache, if this thread has met one.
inline __device__ __noinline__ Int append(const Append& arguments) {
  constexpr Int kBatch = 8;
  const Append& op = in_shared(arguments);
  const CacheHead& head = op.head;
  const Int fours = (head.key_pitch() + head.value_pitch()) / 4;  // In a row.
  Int overflow = kNoOverflow;
#pragma unroll 1
  for (Int first = thread_id(); first < op.rows * fours; first += kBatch * kThreads) {
    float4 x[kBatch];
    std::byte* to[kBatch];
    Int positions[kBatch];
#pragma unroll
    for (Int i = 0; i < kBatch; ++i) {
      const Int four = min(first + i * kThreads, op.rows * fours - 1);
      const bool is_key = 4 * (four % fours) < head.key_pitch();
      const Int column = 4 * (four % fours) - (is_key ? 0 : head.key_pitch());
      const RowPlace place = in_global(op.places)[four / fours];
      x[i] = load_four(&element(is_key ? op.key : op.value, Cell{four / fours, 0}), 1, column,
                       is_key ? head.key_size : head.value_size, false);
      positions[i] = place.position;
      to[i] = page_of(place.pages, place.position) + 2 * column +
              (is_key ? head.key_at(place.position) : head.value_at(place.position));
    }
#pragma unroll
    for (Int i = 0; i < kBatch; ++i) {
      if (first + i * kThreads >= op.rows * fours) break;
      const float2 low{x[i].x, x[i].y};
      const float2 high{x[i].z, x[i].w};
      if (overflows(head, low) || overflows(head, high)) overflow = positions[i];
      *reinterpret_cast<uint2*>(to[i]) = {to_pair(low, head.is_bf16), to_pair(high, head.is_bf16)};
    }
  }
  return overflow;
}

}  // namespace tw::gpu
