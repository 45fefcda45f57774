#pragma once

#include <tilewright/cuda/detail/crews.cuh>
#include <tilewright/cuda/detail/gates.cuh>

namespace tw::cuda {

template <class Threads>
class BasicTask {
 public:
  using Crew = Threads;

  __device__ BasicTask(const detail::ListLaunch& launch, Crew& crew, const detail::Record& record,
                       std::uint32_t round)
      : launch_(launch), crew_(crew), record_(record), round_(round) {}

  /// Rounds of this launch before the present one.
  __device__ std::uint32_t round() const { return round_; }
  __device__ std::uint32_t parameter(std::uint32_t index) {
    if (index < kParameters) return launch_.parameters[index];
    raise("there is no such parameter", index);
    return 0;
  }

  /// ListOptions::shared_bytes of shared memory, which the worker's tasks use in turn.
  template <class T>
  __device__ static T* scratch() {
    return reinterpret_cast<T*>(detail::dynamic_shared());
  }

  /// How many threads run the task. They are the block's first.
  __device__ static std::uint32_t threads() { return blockDim.x - Crew::kOtherThreads; }
  /// A barrier for those threads.
  __device__ static void sync() { Crew::sync(); }

  /// The next slice of each row of the task's staged view, in shared memory, where the rows are a
  /// whole slice apart. It stays there until the next call. All threads call this or none does.
  template <class T>
  __device__ __forceinline__ const T* next_page() {
    if (crew_.has_page()) return reinterpret_cast<const T*>(crew_.next_page());
    raise("it has taken all of its pages", 0);
    return reinterpret_cast<const T*>(detail::dynamic_shared() + launch_.shared.first_page);
  }

  // Any one thread may call these two.

  /// Makes this round the launch's last. The round's other tasks still run.
  __device__ void stop() const {
    detail::DeviceMemory::store(&launch_.gates[detail::kStopGate].rings, epoch() + 1);
  }

  /// Fails the launch: `wait` throws TaskError, and no consumer of the task runs. The kernel goes
  /// on, and must still reach its barriers.
  __device__ void raise(const char* message, std::int64_t value) {
    if (!has_failed_) detail::report_failure(launch_, record_.task, message, value);
    has_failed_ = true;
  }
  /// Whether this thread has raised an error.
  __device__ bool has_failed() const { return has_failed_; }

  // The rest is for a table of kernels, as ListWorker has it.

  /// Waits at the task's gate, the first time that all threads call it. If that fails, the kernel
  /// has to return. Each producer rings once in a round, so no gate ever has to be shut again.
  __device__ __forceinline__ bool await_producers() {
    if (has_begun_) return true;
    has_begun_ = true;
    const bool is_leader = threadIdx.x == 0;
    const bool is_timed = is_leader && launch_.stamps != nullptr;
    if (const std::uint32_t producers = record_.producers; producers != 0) {
      const bool gives_up =
          is_leader && !detail::await_gate(launch_, record_.gate, producers * (epoch() + 1));
      if (is_timed) launch_.stamps[record_.task].released = clock64();
      if (crew_.votes_to_end(gives_up)) {
        has_failed_ = true;
        return false;
      }
    }
    if (is_timed) {
      detail::Stamps& stamps = launch_.stamps[record_.task];
      stamps.gated = record_.producers != 0;
      stamps.started = clock64();
    }
    if (launch_.is_live(record_.live)) crew_.begin_task(record_.pages);
    return true;
  }
  __device__ Crew& crew() const { return crew_; }

 private:
  __device__ std::uint32_t epoch() const { return detail::notes_of(launch_).counts.epoch; }

  const detail::ListLaunch& launch_;
  Crew& crew_;
  const detail::Record& record_;
  std::uint32_t round_;
  bool has_begun_ = false;
  bool has_failed_ = false;
};

/// The first parameter of a ListRuntime's kernels. The whole block runs such a task, and
/// `next_page` has a block barrier.
using Task = BasicTask<detail::WholeBlock>;

/// The same for a worker with one more warp, which only loads pages. `next_page` then has no
/// barrier, and kernels use `threads` and `sync` in place of `blockDim` and `__syncthreads`.
using PipelinedTask = BasicTask<detail::BesideLoader>;

}  // namespace tw::cuda
