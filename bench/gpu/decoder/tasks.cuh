#pragma once

#include <algorithm>
#include <tilewright/cuda/list_runtime.cuh>

#include "stages.cuh"

/// A decoding step as tasks in lists, whose weights are staged behind their gates.
namespace decoder::tasks {

inline constexpr int kWarps = 8;
inline constexpr int kWidestRow = 8192;

/// One tile for each warp at most. Warps that share a tile take turns with its units.
template <class Epilogue>
struct Multiply {
  static __device__ void run(tw::cuda::Task& task, const Word* x, Epilogue epilogue, int first_tile,
                             int tiles, int units, int page_units) {
    auto* own_x = task.scratch<uint4>();
    auto* by_warp = reinterpret_cast<float(*)[kTileRows + 1]>(own_x + 4 * units);
    const int thread = threadIdx.x;
    for (int i = thread; i < 4 * units; i += 32 * kWarps)
      own_x[i] = reinterpret_cast<const uint4*>(x)[i];
    const unsigned pair = 4 * first_tile + min(thread, 4 * tiles - 1);
    const Word before = epilogue.read(pair);
    const auto write = epilogue.prepare(pair);
    __syncthreads();

    const int warp = thread / 32;
    const int lane = thread % 32;
    const int ways = kWarps / tiles;
    TileSums sums;
    for (int first = 0; first < units; first += page_units) {
      const uint4* weights = task.next_page<uint4>() + warp % tiles * page_units * 32 + lane;
      const int end = warp < ways * tiles ? min(page_units, units - first) : 0;
#pragma unroll 4
      for (int i = warp / tiles; i < end; i += ways) {
        sums.add(weights[32 * i], own_x[4 * (first + i) + lane % 4]);
      }
    }
    if (lane % 4 == 0) by_warp[warp][lane / 4] = sums.product();
    if (lane == 0) by_warp[warp][kTileRows] = sums.squares();
    __syncthreads();

    if (thread >= 4 * tiles) return;
    float2 totals{};
    float squares = 0;
    for (int sharer = thread / 4; sharer < ways * tiles; sharer += tiles) {
      totals.x += by_warp[sharer][thread % 4 * 2];
      totals.y += by_warp[sharer][thread % 4 * 2 + 1];
      squares += by_warp[sharer][kTileRows];
    }
    write(totals, norm_scale(squares, 1.0f / (kUnitColumns * units)), before);
  }
};

struct Attend {
  static __device__ void run(tw::cuda::Task& task, Heads heads, int head) {
    attend_head<kWarps>(heads, head, task.scratch<char>(), [] {});
  }
};

using Runtime = tw::cuda::ListRuntime<32 * kWarps, Multiply<Projected>, Multiply<Added>,
                                      Multiply<Gated>, Multiply<Scored>, Attend>;

inline constexpr std::size_t kSharedBytes =
    std::max(kAttentionBytes<kWarps>,
             kWidestRow * sizeof(__half) + kWarps * (kTileRows + 1) * sizeof(float));

/// Each task reads nearly all that the stage before it wrote, so it simply follows that stage.
inline tw::cuda::ListGraph record(Runtime& runtime, const Stages& stages, int page_bytes) {
  std::vector<tw::TaskId> last;
  std::vector<tw::TaskId> next;
  const auto multiply = [&](const Packed& matrix, const Word* x, auto epilogue) {
    const int tiles = std::min((matrix.tiles - 1) / runtime.workers() + 1, kWarps);
    const int page_units = page_bytes / (tiles * 32 * sizeof(uint4));
    const std::size_t lanes = 32 * matrix.units;
    for (int first = 0; first < matrix.tiles; first += tiles) {
      const int count = std::min(tiles, matrix.tiles - first);
      const tw::View2D view{matrix.lanes.data() + first * lanes, std::size_t(count), lanes, lanes};
      const tw::cuda::TaskOptions options{.staged = tw::cuda::staged(view, 32 * page_units)};
      next.push_back(runtime.submit<Multiply<decltype(epilogue)>>("multiply", options, x, epilogue,
                                                                  first, count, matrix.units,
                                                                  page_units, tw::after(last)));
    }
    last = std::exchange(next, {});
  };
  const auto attend = [&](const Heads& heads, int count) {
    const tw::cuda::TaskOptions options{.cost = std::chrono::microseconds(2)};
    for (int head = 0; head < count; ++head) {
      next.push_back(runtime.submit<Attend>("attend", options, heads, head, tw::after(last)));
    }
    last = std::exchange(next, {});
  };
  return runtime.record([&] { stages.for_each(multiply, attend); });
}

}  // namespace decoder::tasks
