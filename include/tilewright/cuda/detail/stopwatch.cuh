#pragma once

#include <tilewright/cuda/detail/launch.h>

#include <tilewright/cuda/detail/device_memory.cuh>

namespace tw::cuda::detail {

/// Collects one task's Stamps in the worker's leader. It compiles to nothing when off.
template <bool kOn>
class Stopwatch {
 public:
  __device__ void dispatched() {
    if constexpr (kOn) next_dispatched_ = clock64();
  }
  __device__ void window_opened() {
    if constexpr (kOn) stamps_.dispatched = next_dispatched_;
  }
  __device__ void received() {
    if constexpr (kOn) {
      stamps_.received_ns = DeviceMemory::nanoseconds();
      stamps_.released = stamps_.received = clock64();
    }
  }
  __device__ void released() {
    if constexpr (kOn) stamps_.released = clock64();
  }
  __device__ void started() {
    if constexpr (kOn) stamps_.started = clock64();
  }
  __device__ void finished(bool leader, bool gated, const Launch& launch, std::uint32_t position) {
    if constexpr (kOn) {
      stamps_.finished = clock64();
      stamps_.worker = blockIdx.x;
      stamps_.gated = gated;
      if (leader) launch.stamps[position] = stamps_;
    }
  }

 private:
  Stamps stamps_{};
  std::int64_t next_dispatched_ = 0;
};

}  // namespace tw::cuda::detail
