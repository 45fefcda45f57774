#pragma once

#include "targets/cuda/kernels/common.cuh"

/// What both kinds of attention share. Warps take turns with *chunks* of keys, each with a running
/// softmax of its own, and are added up at the end. A key is used once, so it goes straight from
/// memory to registers. Scores and sums are float32.
namespace tw::gpu {

inline constexpr Int kKeyChunk = 16;
/// Values are added up so many columns at a time.
inline constexpr Int kSpan = 64;

/// Of a lane's four scores for a query, and of its four values.
__device__ inline Int key_in_chunk(Int i) { return i / 2 * 8 + 2 * t() + i % 2; }

/// exp(score - largest), and zero if every score is -inf.
__device__ __forceinline__ float weight_of(float score, float largest) {
  return __expf(score - (largest == -INFINITY ? 0 : largest));
}

/// One query's, which four neighbouring lanes share. Each has four scores of a chunk.
struct RunningSoftmax {
  float largest = -INFINITY;
  float total = 0;  // Of this lane's weights.

  /// Turns scores into weights, and returns what the sums so far have to be multiplied by.
  __device__ __forceinline__ float weigh(float (&scores)[4]) {
    const float before = largest;
    largest = fmaxf(fmaxf(largest, fmaxf(scores[0], scores[1])), fmaxf(scores[2], scores[3]));
    largest = across_lanes<4>(largest, [](float a, float b) { return fmaxf(a, b); });
    const float shrink = weight_of(before, largest);
    total *= shrink;
#pragma unroll
    for (float& score : scores) total += score = weight_of(score, largest);
    return shrink;
  }
};

/// In shared memory: what each warp has found for a span of values.
template <Int kQueries>
struct WarpResults {
  struct alignas(8) Softmax {
    float largest, total;
  };
  alignas(16) float sums[kWarps][kQueries][kSpan + 4];  // The padding spreads them over the banks.
  Softmax softmax[kWarps][kQueries];

  /// In all lanes.
  __device__ __forceinline__ void note(Int query, const RunningSoftmax& running) {
    const float total = sum_of_lanes<4>(running.total);
    if (lane_id() % 4 == 0) softmax[warp_id()][query] = {running.largest, total};
  }

  /// After a barrier. Calls `store(query, column, four sums, largest score, total of the weights)`.
  template <class Store>
  __device__ __forceinline__ void add_up(Int queries, Int columns, Store store) const {
    static_assert(kQueries * kSpan / 4 <= kThreads);
    const Int query = thread_id() / (kSpan / 4);
    const Int column = thread_id() % (kSpan / 4) * 4;
    if (query >= queries || column >= columns) return;
    float largest = -INFINITY;
#pragma unroll
    for (Int warp = 0; warp < kWarps; ++warp)
      largest = fmaxf(largest, softmax[warp][query].largest);
    float4 sum{};
    float total = 0;
#pragma unroll
    for (Int warp = 0; warp < kWarps; ++warp) {
      const float weight = weight_of(softmax[warp][query].largest, largest);
      sum = add_times(sum, *reinterpret_cast<const float4*>(&sums[warp][query][column]), weight);
      total += weight * softmax[warp][query].total;
    }
    store(query, column, sum, largest, total);
  }
};

}  // namespace tw::gpu
