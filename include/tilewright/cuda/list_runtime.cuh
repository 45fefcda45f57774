#pragma once

#include <tilewright/cuda/array.h>

#include <tilewright/cuda/detail/list_worker.cuh>
#include <tilewright/cuda/detail/packing.cuh>

/// The task runtime for work that is known in advance and alike in size, such as a model's step:
///
///   struct Scale {
///     static __device__ void run(tw::cuda::Task& task, tw::cuda::Span<float> x) {
///       for (auto i = threadIdx.x; i < x.size(); i += blockDim.x) x[i] *= task.parameter(0);
///     }
///   };
///   tw::cuda::ListRuntime<128, Scale> runtime;
///   auto graph = runtime.record([&] { runtime.submit<Scale>("scale", {}, tw::inout(x)); });
///   runtime.run(graph, {.parameters = {2}, .most_rounds = 10});
namespace tw::cuda {

namespace detail {

/// Stands for a kernel without its Task, so that its other parameters are packed as any kernel's.
template <class Run>
struct WithoutTask;
template <class Crew, class... Parameters>
struct WithoutTask<void (*)(BasicTask<Crew>&, Parameters...)> {
  using Task = BasicTask<Crew>;
  static void run(Parameters...);
};
template <class Kernel>
using Packable = WithoutTask<decltype(&Kernel::run)>;

template <class... Kernels>
struct ListTable {
  using Task = std::common_type_t<typename Packable<Kernels>::Task...>;
  static constexpr std::uint32_t kArgumentBytes = KernelTable<Packable<Kernels>...>::kArgumentBytes;

  static __device__ __forceinline__ void run(std::uint32_t kernel, const void* args, Task& task) {
    if (!task.await_producers()) return;
    std::uint32_t index = 0;
    static_cast<void>(((kernel == index++ && (run_one<Kernels>(args, task), true)) || ...));
    task.crew().drop_pages();
  }

 private:
  template <class Kernel>
  static __device__ __forceinline__ void run_one(const void* args, Task& task) {
    static_cast<const Arguments<Packable<Kernel>>*>(args)->template run<Kernel>(task);
  }
};

}  // namespace detail

/// Runs tasks on one resident block of `kThreads` threads for each multiprocessor, with the result
/// of running them one by one in submission order. The host deals the tasks out in advance. Each of
/// `Kernels` is a type with `static __device__ void run(Task&, ...)`, or all take a PipelinedTask.
template <std::uint32_t kThreads, class... Kernels>
class ListRuntime : public ListRuntimeBase {
 public:
  /// Uses the current device. Throws RuntimeError if there is none, or if the workers cannot all
  /// be resident on it.
  explicit ListRuntime(const ListOptions& options = {})
      : ListRuntimeBase(detail::list_kernel<kThreads, detail::ListTable<Kernels...>>(), options) {}

  /// Inside `record`, adds the task `Kernel::run(task, args...)`. An argument is `in`, `out` or
  /// `inout` of a view of device memory, a scalar, or `after`.
  template <class Kernel, class... Args>
  TaskId submit(std::string_view name, const TaskOptions& options, Args... args) {
    const detail::PackedTask<detail::Packable<Kernel>> task(args...);
    return submit_packed(
        {name, detail::index_among<Kernel, Kernels...>(), task.bytes(), task.accesses, task.after},
        options);
  }
};

}  // namespace tw::cuda
