#pragma once

#include "harness.cuh"
#include "stages.cuh"

/// A decoding step as a kernel for each stage, fused as the tasks are, on the same packed weights
/// and with the same arithmetic. Each kernel lets the next start, then loads its weights or its
/// part of the cache into registers, and only then waits for its predecessor.
namespace bench::peer {

using namespace decoder;

inline constexpr int kAttentionWarps = 16;

/// A block for each tile. A warp has `kDepth` units in flight.
template <int kDepth, class Finish>
__global__ void __launch_bounds__(1024)
    product(Overlap overlap, const uint4* weights, int units, const Word* x, Finish finish) {
  allow_successor(overlap);
  __shared__ __align__(16) float by_warp[kTileRows + 1][32];
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const int warps = blockDim.x / 32;
  const uint4* own = weights + std::size_t{blockIdx.x} * units * 32 + lane;
  uint4 held[kDepth];
  const auto load = [&](int first) {
    for (int i = 0; i < kDepth; ++i) {
      held[i] = first + i < units ? __ldcs(own + (first + i) * 32) : uint4{};
    }
  };
  load(warp * kDepth);
  const unsigned pair = blockIdx.x * 4 + lane % 4;
  const auto write = finish.prepare(pair);
  const float inverse_count = __fdividef(1.0f / kUnitColumns, units);
  if (lane <= kTileRows && warp == 0) {
    for (int idle = warps; idle % 4 != 0; ++idle) by_warp[lane][idle] = 0;
  }

  await_predecessor(overlap);
  const Word before = threadIdx.x < 4 ? finish.read(pair) : 0;
  TileSums sums;
  for (int first = warp * kDepth;;) {
    uint4 some_x[kDepth];
    for (int i = 0; i < kDepth; ++i) {
      some_x[i] = first + i < units ? reinterpret_cast<const uint4*>(x)[(first + i) * 4 + lane % 4]
                                    : uint4{};
    }
    for (int i = 0; i < kDepth; ++i) sums.add(held[i], some_x[i]);
    if ((first += warps * kDepth) >= units) break;
    load(first);
  }
  if (lane % 4 == 0) by_warp[lane / 4][warp] = sums.product();
  if (lane == 0) by_warp[kTileRows][warp] = sums.squares();
  __syncthreads();
  if (threadIdx.x >= 4) return;
  float totals[3] = {};
  const int rows[3] = {2 * lane, 2 * lane + 1, kTileRows};
  for (int first = 0; first < warps; first += 4) {
    for (int i = 0; i < 3; ++i) {
      const auto four = reinterpret_cast<const float4&>(by_warp[rows[i]][first]);
      totals[i] += (four.x + four.y) + (four.z + four.w);
    }
  }
  write({totals[0], totals[1]}, norm_scale(totals[2], inverse_count), before);
}

/// A block for each key and value head.
static __global__ void __launch_bounds__(kAttentionWarps * 32)
    attend(Overlap overlap, Heads heads) {
  allow_successor(overlap);
  __shared__ __align__(16) char shared[kAttentionBytes<kAttentionWarps>];
  attend_head<kAttentionWarps>(heads, blockIdx.x, shared, [&] { await_predecessor(overlap); });
}

template <int kDepth>
void enqueue(const Settings& settings, Overlap overlap, const Stages& stages) {
  stages.for_each(
      [&](const Packed& matrix, const Word* x, auto finish) {
        const int warps = std::min((matrix.units + kDepth - 1) / kDepth, 32);
        launch(settings, overlap, product<kDepth, decltype(finish)>, matrix.tiles, 32 * warps,
               matrix.lanes.data(), matrix.units, x, finish);
      },
      [&](const Heads& heads, int count) {
        launch(settings, overlap, attend, count, kAttentionWarps * 32, heads);
      });
}

}  // namespace bench::peer
