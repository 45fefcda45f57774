#pragma once

/// What nvcc gives every kernel, for the emulator. Its build includes this first.

#include <cuda_fp16.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "emulator.h"

#define __noinline__
#define __builtin_assume(condition)
#define __launch_bounds__(...)

inline const emulator::Coordinate& threadIdx = emulator::present.thread;
inline const emulator::Coordinate& blockIdx = emulator::present.block;
inline const emulator::Coordinate& blockDim = emulator::present.threads;
inline const emulator::Coordinate& gridDim = emulator::present.blocks;

using std::max;
using std::min;

inline long long clock64() { return emulator::nanoseconds(); }
inline void __threadfence_system() {}

inline void __syncthreads() { emulator::block_barrier(false); }
inline bool __syncthreads_or(bool vote) { return emulator::block_barrier(vote); }
inline void __barrier_sync_count(unsigned /*id*/, unsigned threads) {
  emulator::named_barrier(threads);
}
inline void __syncwarp() {
  emulator::warp_collective(nullptr, [](void* const* /*lanes*/) {});
}

template <class T>
T __shfl_sync(unsigned /*mask*/, T value, int source) {
  struct Lane {
    T given, got;
    int source;
  } own{value, value, source};
  emulator::warp_collective(&own, [](void* const* lanes) {
    for (int i = 0; i < 32; ++i) {
      Lane& lane = *static_cast<Lane*>(lanes[i]);
      lane.got = static_cast<Lane*>(lanes[lane.source])->given;
    }
  });
  return own.got;
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int step) {
  return __shfl_sync(mask, value, static_cast<int>(threadIdx.x % 32) ^ step);
}

inline unsigned __reduce_max_sync(unsigned /*mask*/, unsigned value) {
  emulator::warp_collective(&value, [](void* const* lanes) {
    unsigned most = 0;
    for (int i = 0; i < 32; ++i) most = max(most, *static_cast<unsigned*>(lanes[i]));
    for (int i = 0; i < 32; ++i) *static_cast<unsigned*>(lanes[i]) = most;
  });
  return value;
}
inline bool __any_sync(unsigned mask, bool vote) { return __reduce_max_sync(mask, vote) != 0; }

/// Each of the selector's low four nibbles picks one of the eight bytes.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  unsigned picked = 0;
  for (int i = 0; i < 4; ++i) picked |= (bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return picked;
}

inline __half2 __hfma2(__half2 a, __half2 b, __half2 c) {
  const auto one = [](float x, float y, float z) { return __double2half(double{x} * y + z); };
  return {one(a.x, b.x, c.x), one(a.y, b.y, c.y)};
}
inline float __fdividef(float a, float b) { return a / b; }
// The C library has other functions of these names.
#define __expf std::exp
#define rsqrtf(x) (1 / std::sqrt(x))

inline void atomicMax(unsigned* word, unsigned value) { *word = max(*word, value); }
