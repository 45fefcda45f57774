#pragma once

#include "targets/cuda/kernels/attend.cuh"

namespace tw::gpu {

/// A tile of queries of one matrix in the stack. See attend.cuh.
struct DenseSource {
  static constexpr Int kGroups = 2;  // Its values wait in registers as floats, twice as wide.
  static constexpr bool kHasFloatKeys = true;

  const Attention& op;
  Index origin;  // Of the first query.

  __device__ Int size() const { return op.size; }
  __device__ Int value_size() const { return op.extents.along[kColumnAxis]; }
  __device__ bool keeps_all_digits() const { return op.keeps_all_digits; }
  __device__ Index at(Int row, Int column) const {
    return {origin.along[0], origin.along[1], row, column};
  }
  __device__ __forceinline__ float4 four(const Operand& view, Int row, Int first, Int size) const {
    return load_four(&element(view, at(row, 0)), view.strides[kColumnAxis], first, size,
                     op.is_vector);
  }
  __device__ __forceinline__ float4 query(Int q, Int first) const {
    return four(op.query, origin.along[kRowAxis] + q, first, size());
  }

  struct Chunk {
    const DenseSource& source;
    Int first_key;

    __device__ __forceinline__ float4 key(Int i, Int first) const {
      return source.four(source.op.key, first_key + i, first, source.size());
    }
    __device__ __forceinline__ float4 value(Int i, Int first) const {
      return source.four(source.op.value, first_key + i, first, source.value_size());
    }
  };
  __device__ Chunk chunk(Int first_key) const { return {*this, first_key}; }
  __device__ static float4 widen(float4 x) { return x; }

  __device__ __forceinline__ float score(float dot, Int q, Int key) const {
    const Index own = at(origin.along[kRowAxis] + q, key);
    const Int ahead = key - (op.past + own.along[kRowAxis]);
    if ((op.before >= 0 && ahead < -op.before) || (op.after >= 0 && ahead > op.after))
      return -INFINITY;
    const bool is_kept = op.keep.data == nullptr || element(op.keep, own) != 0;
    return (is_kept ? dot * op.scale : 0) + (op.mask.data != nullptr ? element(op.mask, own) : 0);
  }

  __device__ __forceinline__ void store(Int q, Int i, float sum, float /*largest*/,
                                        float total) const {
    const bool is_zero = op.guarded ? !(total > 0) : op.zeros_if_hidden && total == 0;
    element(op.out, at(origin.along[kRowAxis] + q, i)) = is_zero ? 0 : sum / total;
  }
};

__device__ __forceinline__ void attention(const Task& task, const Attention& op) {
  const Int rows = op.extents.along[kRowAxis];
  const Index tiles{op.extents.along[0], op.extents.along[1], units_in(rows, kQueryTile), 1};
#pragma unroll 1
  for (Int tile = 0; tile < count_of(tiles); ++tile) {
    DenseSource source{op, index_in(tiles, tile)};
    const Int first = source.origin.along[kRowAxis] *= kQueryTile;
    const Int queries = min(kQueryTile, rows - first);
    const Int begin = op.before < 0 ? 0 : max(0, op.past + first - op.before);
    const Int end = op.after < 0 ? op.keys : min(op.keys, op.past + first + queries + op.after);
    Attender<DenseSource>(task, source, queries).run(begin, end);
  }
}

}  // namespace tw::gpu
