#pragma once

#include <tilewright/cuda/detail/protocol.h>

#include <tilewright/cuda/detail/device_memory.cuh>

/// What a worker seldom does. It is not inlined, so that the loop over tasks stays short: a lone
/// warp pays about 10 ns for each branch that it takes.
namespace tw::cuda::detail {

/// The first worker to time out tells the host what every worker held.
inline __device__ __noinline__ void report_stall(const Launch& launch) {
  if (DeviceMemory::fetch_add(launch.stalled, 1) != 0) return;
#pragma unroll 1
  for (std::uint32_t worker = 0; worker < launch.workers; ++worker) {
    launch.held_at_stall[worker] = DeviceMemory::load(&launch.progress[worker].position);
  }
  *launch.report = {.written = 0, .run = launch.run, .worker = blockIdx.x};
  __threadfence_system();  // Publishes the report to a host that sees `written`.
  *static_cast<volatile std::uint32_t*>(&launch.report->written) = 1;
}

inline __device__ __noinline__ WaitEnd wait_long(const Launch& launch, std::uint32_t position) {
  // A copy, or each poll would load the gates' address again.
  const Launch copy = launch;
  return Protocol<DeviceMemory>(copy).await(position);
}

inline __device__ __noinline__ void hand_over(const Launch& launch, std::uint32_t position) {
  Protocol<DeviceMemory>(launch).push(position);
}

/// In each thread whose index is below `count`.
inline __device__ __noinline__ void ring_spilled(const Launch& launch, std::uint32_t first,
                                                 std::uint32_t count) {
  const Protocol<DeviceMemory> protocol(launch);
  const std::uint32_t* consumers = launch.spilled_consumers + first;
  std::uint32_t consumer = consumers[threadIdx.x];
  protocol.publish();
#pragma unroll 1
  for (std::uint32_t i = threadIdx.x + blockDim.x; consumer != kNoPosition; i += blockDim.x) {
    const std::uint32_t following = i < count ? consumers[i] : kNoPosition;
    if (protocol.ring(consumer)) protocol.push(consumer);
    consumer = following;
  }
}

}  // namespace tw::cuda::detail
