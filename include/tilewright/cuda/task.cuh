#pragma once

#include <tilewright/cuda/detail/gates.cuh>
#include <tilewright/cuda/detail/page_ring.cuh>

namespace tw::cuda {

/// The first parameter of a ListRuntime's kernels.
class Task {
 public:
  struct Moment {
    std::uint32_t task;
    std::uint32_t round;
    std::uint32_t epoch;
  };

  __device__ Task(const detail::ListLaunch& launch, detail::PageRing& ring, Moment moment)
      : launch_(launch), ring_(ring), moment_(moment) {}

  /// Rounds of this launch before the present one.
  __device__ std::uint32_t round() const { return moment_.round; }
  __device__ std::uint32_t parameter(std::uint32_t index) {
    if (index < kParameters) return launch_.parameters[index];
    raise("there is no such parameter", index);
    return 0;
  }

  /// ListOptions::shared_bytes of shared memory, which the worker's tasks use in turn.
  template <class T>
  __device__ T* scratch() const {
    return reinterpret_cast<T*>(detail::dynamic_shared());
  }

  /// The next slice of each row of the task's staged view, in shared memory, where the rows are a
  /// whole slice apart. It stays there until the next call. That has a block barrier, so all
  /// threads call this or none does.
  template <class T>
  __device__ __forceinline__ const T* next_page() {
    if (ring_.has_page()) return reinterpret_cast<const T*>(ring_.take());
    raise("it has taken all of its pages", 0);
    return reinterpret_cast<const T*>(detail::dynamic_shared() + launch_.shared.first_page);
  }

  // Any one thread may call these two.

  /// Makes this round the launch's last. The round's other tasks still run.
  __device__ void stop() const {
    detail::DeviceMemory::store(&launch_.gates[detail::kStopGate].rings, moment_.epoch + 1);
  }

  /// Fails the launch: `wait` throws TaskError, and no consumer of the task runs. The kernel goes
  /// on, and must still reach its barriers.
  __device__ void raise(const char* message, std::int64_t value) {
    if (!has_failed_) detail::report_failure(launch_, moment_.task, message, value);
    has_failed_ = true;
  }
  /// Whether this thread has raised an error.
  __device__ bool has_failed() const { return has_failed_; }

 private:
  const detail::ListLaunch& launch_;
  detail::PageRing& ring_;
  Moment moment_;
  bool has_failed_ = false;
};

}  // namespace tw::cuda
