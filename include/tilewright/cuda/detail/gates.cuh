#pragma once

#include <tilewright/cuda/detail/list_launch.h>

#include <tilewright/cuda/detail/device_memory.cuh>

/// All that the workers of a ListRuntime say to one another.
///
/// A task ends with a block barrier. Then a thread fences and adds to a gate, which is a release
/// pattern in the PTX memory model and covers what the block did before the barrier. A waiter's
/// acquiring load that reads the full count observes every one of those adds, through the chain of
/// atomics, and its own block barrier passes that on. Causality order is transitive, so a task also
/// sees what its producers had seen.
///
/// It cannot deadlock. Lists keep the order of submission, so the earliest unfinished task is its
/// worker's next, and all its producers have rung.
namespace tw::cuda::detail {

/// The first worker to fail tells the host why, and what every worker held.
inline __device__ __noinline__ void report_failure(const ListLaunch& launch, std::uint32_t task,
                                                   const char* message, std::int64_t value) {
  if (DeviceMemory::fetch_add(launch.failed, 1) != 0) return;
#pragma unroll 1
  for (std::uint32_t worker = 0; worker < launch.workers; ++worker) {
    launch.held_at_failure[worker] = DeviceMemory::load(&launch.progress[worker].task);
  }
  FailureReport& report = *launch.report;
  std::uint32_t length = 0;
#pragma unroll 1
  for (; length < FailureReport::kLongestMessage && message[length] != 0; ++length) {
    report.message[length] = message[length];
  }
  report.message[length] = 0;
  report.graph = launch.graph;
  report.worker = blockIdx.x;
  report.raised_by = task;
  report.value = value;
  __threadfence_system();  // Publishes the report to a host that sees `written`.
  *static_cast<volatile std::uint32_t*>(&report.written) = 1;
}

/// Counts wrap, and a meeting's may already be past the one that a slow worker waits for.
__device__ inline bool has_reached(const Gate* gate, std::uint32_t rings) {
  return static_cast<std::int32_t>(DeviceMemory::load_acquire(&gate->rings) - rings) >= 0;
}

/// In one thread. False if it timed out, or if another worker has failed.
__device__ inline bool await_gate(const ListLaunch& launch, std::uint32_t index,
                                  std::uint32_t rings) {
  constexpr std::uint32_t kPollsPerLook =
      64;  // During a look at the clock a doorbell goes unheard.
  const Gate* gate = launch.gates + index;
  std::int64_t since = -1;
#pragma unroll 1
  for (std::uint32_t polls = 1; !has_reached(gate, rings); ++polls) {
    if (polls % kPollsPerLook != 0) continue;
    if (DeviceMemory::load(launch.failed) != 0) return false;
    const std::int64_t now = DeviceMemory::nanoseconds();
    if (since < 0) since = now;
    if (now - since > launch.timeout_ns) {
      report_failure(launch, kNoTask, "", 0);
      return false;
    }
  }
  return true;
}

/// In the first warp, after a block barrier. `own` is this lane's inline doorbell.
__device__ inline void ring_gates(const ListLaunch& launch, std::uint32_t doorbells,
                                  std::uint32_t own) {
  if (threadIdx.x >= doorbells) return;
  DeviceMemory::fence();
  if (doorbells <= kInlineDoorbells) return DeviceMemory::post_add(&launch.gates[own].rings, 1);
#pragma unroll 1
  for (std::uint32_t i = threadIdx.x; i < doorbells; i += kWarp) {
    DeviceMemory::post_add(&launch.gates[launch.spilled_doorbells[own + i]].rings, 1);
  }
}

}  // namespace tw::cuda::detail
