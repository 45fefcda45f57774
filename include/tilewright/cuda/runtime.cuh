#pragma once

#include <tilewright/cuda/array.h>
#include <tilewright/cuda/runtime_base.h>
#include <tilewright/task_options.h>

#include <tilewright/cuda/detail/kernels.cuh>
#include <tilewright/cuda/detail/packing.cuh>
#include <tilewright/cuda/detail/worker.cuh>

/// The task runtime on a CUDA device:
///
///   struct Scale {
///     static __device__ void run(tw::cuda::Span<float> x, float a) {
///       for (auto i = threadIdx.x; i < x.size(); i += blockDim.x) x[i] *= a;
///     }
///   };
///   tw::cuda::Runtime<tw::cuda::Workers<128>, Scale> runtime;
///   auto graph = runtime.record([&] { runtime.submit<Scale>("scale", tw::inout(x), 2.0f); });
///   runtime.run(graph);
namespace tw::cuda {

/// A worker is a block of `kThreads` threads. Kernels are compiled to use so few registers that
/// `kPerMultiprocessor` workers fit on a multiprocessor.
template <std::uint32_t kThreads, std::uint32_t kPerMultiprocessor = 1>
struct Workers {
  static_assert(kThreads % detail::kWarp == 0 && kThreads >= detail::kWarp && kThreads <= 1024,
                "a worker has 32 to 1,024 threads, in whole warps");
  static_assert(kPerMultiprocessor > 0);
  static constexpr std::uint32_t threads = kThreads;
  static constexpr std::uint32_t per_multiprocessor = kPerMultiprocessor;
};

/// For a kernel's `prefetch`, which one warp calls: starts to bring `view` into the L2 cache.
template <class T>
__device__ void prefetch(Span<T> view) {
  constexpr std::uintptr_t kSector = 32;
  const auto begin = reinterpret_cast<std::uintptr_t>(view.data());
  const std::uintptr_t end = begin + view.size_bytes();
  const std::uintptr_t lane = threadIdx.x % detail::kWarp;
  for (auto at = (begin / kSector + lane) * kSector; at < end; at += detail::kWarp * kSector) {
    detail::prefetch_to_l2(reinterpret_cast<const void*>(at));
  }
}

/// Runs tasks on resident thread blocks, with the result of running them one by one in submission
/// order. Each of `Kernels` is a type with `static __device__ void run(...)`, which all threads of
/// one worker call. It may also have a `prefetch` with the same parameters, which one warp calls
/// while the task's producers may still be running.
template <class WorkerShape, class... Kernels>
class Runtime : public RuntimeBase {
  using Table = detail::KernelTable<Kernels...>;

 public:
  /// Uses the current device. Throws RuntimeError if there is none, or if the workers cannot all
  /// be resident on it.
  explicit Runtime(const RuntimeOptions& options = {})
      : RuntimeBase({entry<false>(), WorkerShape::threads, WorkerShape::per_multiprocessor,
                     Table::kArgumentBytes},
                    options) {}

  /// Adds the task `Kernel::run(args...)`. An argument is `in`, `out` or `inout` of a view of
  /// device memory, a scalar, or `after`.
  template <class Kernel, class... Args>
  TaskId submit(std::string_view name, Args... args) {
    const detail::PackedTask<Kernel> task(args...);
    return submit_packed(
        {name, detail::index_among<Kernel, Kernels...>(), task.bytes(), task.accesses, task.after});
  }

  /// Runs the graph once, and times each task on the device. `run` uses a kernel with no timers.
  Swimlane trace(const TaskGraph& graph) { return trace_with(entry<true>(), graph); }

 private:
  template <bool kTraced>
  static const void* entry() {
    return reinterpret_cast<const void*>(
        &detail::resident_kernel<WorkerShape::threads, WorkerShape::per_multiprocessor, Table,
                                 kTraced>);
  }
};

}  // namespace tw::cuda
