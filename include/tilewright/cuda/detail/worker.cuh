#pragma once

#include <tilewright/cuda/detail/launch.h>
#include <tilewright/cuda/detail/protocol.h>

#include <tilewright/cuda/detail/device_memory.cuh>
#include <tilewright/cuda/detail/slow_paths.cuh>
#include <tilewright/cuda/detail/stopwatch.cuh>

namespace tw::cuda::detail {

/// One resident thread block. It runs strand after strand until none is left.
///
/// The worker is its own dispatcher: while one window of a strand's payloads runs, the next is on
/// its way into shared memory. No thread is set aside, so a kernel may use __syncthreads. Between
/// tasks the first warp rings doorbells while the last one fills arguments and polls.
template <std::uint32_t kThreads, class Table, bool kTraced>
class Worker {
  static constexpr std::uint32_t kArgumentUnits = Table::kArgumentBytes / kCopyBytes;
  static constexpr std::uint32_t kHeaderUnits = sizeof(TaskHeader) / kCopyBytes;
  /// TaskHeader::gated_ahead describes 32 tasks. Large arguments get shorter windows, which leaves
  /// shared memory to the kernels.
  static constexpr std::uint32_t kWindowTasks = kArgumentUnits <= 8 ? 32 : 256 / kArgumentUnits;

 public:
  struct Window {
    TaskHeader headers[kWindowTasks];
    uint4 args[kWindowTasks][kArgumentUnits];
  };
  struct Shared {
    Window windows[2];
    std::uint32_t claimed;  // Written by the leader, like `resumed`.
    bool resumed;
  };

  __device__ Worker(const Launch& launch, Shared& shared)
      : launch_(launch), protocol_(launch), shared_(shared) {}

  __device__ __forceinline__ void run() {
    const bool abandoned = is_leader() && DeviceMemory::load(launch_.stalled) != 0;
    if (is_leader()) {
      launch_.progress[blockIdx.x].run = launch_.run;
      if (blockIdx.x == 0) *launch_.next_counters = Counters{};
    }
    std::uint32_t position = blockIdx.x;
    bool resumed = false;
    do {
      // A task that arrives alone is filled with its header, before anyone knows if it is gated.
      dispatch(shared_.windows[0], position, 1, 0);
      finish_copies();
      if (__syncthreads_or(abandoned)) return;
      if (resumed) make_ready(shared_.windows[0].headers[0], position);
      const WaitEnd end = run_strand(position);

      finish_copies();
      __syncwarp();  // Any doorbells of this warp ring before the leader waits.
      if (is_leader()) claim_next(end);
      __syncthreads();
      position = shared_.claimed;
      resumed = shared_.resumed;
    } while (position != kNoPosition);
  }

 private:
  __device__ static std::uint32_t lane() { return threadIdx.x % kWarp; }
  __device__ static bool is_waiter() { return threadIdx.x + kWarp >= kThreads; }
  __device__ static bool is_leader() { return threadIdx.x == kThreads - kWarp; }

  __device__ const uint4* arguments_at(std::uint32_t position) const {
    return reinterpret_cast<const uint4*>(launch_.arguments) +
           std::size_t{position} * kArgumentUnits;
  }

  /// Bit i: whether task i of a window is left to fill its own `args[]`.
  __device__ std::uint32_t left_unfilled(std::uint32_t gated) const {
    return (runtime::worker_fills(launch_.fill, true) ? gated : 0) |
           (runtime::worker_fills(launch_.fill, false) ? ~gated : 0);
  }

  /// Starts to copy the payloads of `count` tasks.
  __device__ __forceinline__ void dispatch(Window& window, std::uint32_t position,
                                           std::uint32_t count, std::uint32_t gated) {
    stopwatch_.dispatched();
    const auto* headers = reinterpret_cast<const uint4*>(launch_.headers + position);
#pragma unroll 1
    for (std::uint32_t unit = threadIdx.x; unit < count * kHeaderUnits; unit += kThreads) {
      start_copy(reinterpret_cast<uint4*>(window.headers) + unit, headers + unit);
    }
    const std::uint32_t unfilled = left_unfilled(gated);
    const uint4* arguments = arguments_at(position);
#pragma unroll 1
    for (std::uint32_t unit = threadIdx.x; unit < count * kArgumentUnits; unit += kThreads) {
      if (unfilled >> (unit / kArgumentUnits) & 1) {
        prefetch_to_l2(arguments + unit);
      } else {
        start_copy(&window.args[0][0] + unit, arguments + unit);
      }
    }
  }

  /// A parked task is resumed only once its gate is open.
  __device__ __forceinline__ void make_ready(TaskHeader& header, std::uint32_t position) {
    if (is_leader()) {
      protocol_.rearm(position, header.producers);
      header.producers = 0;
    }
    __syncthreads();
  }

  /// Starts with one task in window 0. Returns kOpen if the strand ran to its end; only the
  /// leader's result tells kParked from kStalled.
  __device__ __forceinline__ WaitEnd run_strand(std::uint32_t position) {
    std::uint32_t count = 1;
    std::uint32_t unfilled = left_unfilled(0);
    for (std::uint32_t side = 0;; side ^= 1) {
      Window& window = shared_.windows[side];
      const TaskHeader& last = window.headers[count - 1];
      stopwatch_.window_opened();
      dispatch(shared_.windows[side ^ 1], last.next, min(last.remaining, kWindowTasks),
               last.gated_ahead);

#pragma unroll 1
      for (std::uint32_t i = 0; i < count; ++i, ++position, unfilled >>= 1) {
        stopwatch_.received();
        const TaskHeader& header = window.headers[i];
        const std::uint32_t kernel = header.kernel;
        const bool fills = (unfilled & 1) != 0;
        if (is_leader()) DeviceMemory::store(progress_, position);
        if (header.producers != 0 || fills) {
          WaitEnd end = WaitEnd::kOpen;
          if (is_waiter()) end = prepare(header, window.args[i], position, fills);
          if (__syncthreads_or(end != WaitEnd::kOpen)) return end;
        }
        run_task(kernel, header, window.args[i], position);
      }

      if (last.remaining == 0) return WaitEnd::kOpen;
      position = last.next;
      count = min(last.remaining, kWindowTasks);
      unfilled = left_unfilled(last.gated_ahead);
      finish_copies();
      __syncthreads();  // The next window has arrived, and this one is free.
    }
  }

  /// In the waiting warp: all that comes between receiving a task and starting it.
  __device__ __forceinline__ WaitEnd prepare(const TaskHeader& header, uint4* args,
                                             std::uint32_t position, bool fills) {
    const bool gated = header.producers != 0;
    if (fills && lane() < kArgumentUnits) {
      start_copy(args + lane(), arguments_at(position) + lane());
    }
    if (Table::prefetches(header.kernel) && gated) {
      finish_copies();
      __syncwarp();
      Table::prefetch(header.kernel, args);
    }
    __syncwarp();  // Any doorbells of this warp ring before it waits.
    WaitEnd end = WaitEnd::kOpen;
    if (gated) {
      if (!protocol_.opens_soon(position) && is_leader()) end = wait_long(launch_, position);
      stopwatch_.released();
    }
    if (fills) finish_copies();
    return end;
  }

  __device__ __forceinline__ void run_task(std::uint32_t kernel, const TaskHeader& header,
                                           const uint4* args, std::uint32_t position) {
    stopwatch_.started();
    Table::run(kernel, args);
    const std::uint32_t producers = header.producers;
    const std::uint32_t consumers = header.consumers;
    const std::uint32_t consumer = header.inline_consumers[min(threadIdx.x, kInlineConsumers - 1)];
    __syncthreads();
    stopwatch_.finished(is_leader(), producers != 0, launch_, position);
    if ((producers | consumers) == 0) return;

    if (threadIdx.x < consumers) {
      if (consumers <= kInlineConsumers) {
        protocol_.publish();
        if (protocol_.ring(consumer)) hand_over(launch_, consumer);
      } else {
        ring_spilled(launch_, header.first_spilled, consumers);
      }
    }
    if (is_leader() && producers != 0) protocol_.rearm(position, producers);
  }

  __device__ __forceinline__ void claim_next(WaitEnd end) {
    if (end == WaitEnd::kStalled) report_stall(launch_);
    DeviceMemory::store(progress_, kNoPosition);
    const Claim claim = end == WaitEnd::kStalled ? Claim{} : protocol_.claim(end != WaitEnd::kOpen);
    if (claim.stalled) report_stall(launch_);
    shared_.claimed = claim.position;
    shared_.resumed = claim.resumed;
  }

  const Launch& launch_;
  Protocol<DeviceMemory> protocol_;
  Shared& shared_;
  std::uint32_t* progress_ = pinned_global(&launch_.progress[blockIdx.x].position);
  Stopwatch<kTraced> stopwatch_;
};

template <std::uint32_t kThreads, std::uint32_t kPerMultiprocessor, class Table, bool kTraced>
__global__ void __launch_bounds__(kThreads, kPerMultiprocessor)
    resident_kernel(const __grid_constant__ Launch launch) {
  using Resident = Worker<kThreads, Table, kTraced>;
  __shared__ typename Resident::Shared shared;
  Resident(launch, *pinned_shared(&shared)).run();
}

}  // namespace tw::cuda::detail
