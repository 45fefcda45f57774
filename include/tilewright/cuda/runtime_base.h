#pragma once

#include <cuda_runtime_api.h>
#include <tilewright/access.h>
#include <tilewright/fill_policy.h>
#include <tilewright/runtime_error.h>
#include <tilewright/swimlane.h>

#include <chrono>
#include <functional>
#include <memory>
#include <string_view>

/// The part of tw::cuda::Runtime that does not depend on its kernels. Include runtime.cuh.
namespace tw::cuda {

namespace detail {
class DeviceGraph;
class Engine;

struct ResidentKernel {
  const void* entry;
  std::uint32_t threads;
  std::uint32_t per_multiprocessor;
  std::uint32_t argument_bytes;
};

struct TaskRequest {
  std::string_view name;
  std::uint32_t kernel;
  std::span<const std::byte> arguments;
  std::span<const Access> accesses;
  std::span<const TaskId> after;
};
}  // namespace detail

struct RuntimeOptions {
  /// Resident thread blocks. Zero is as many on each multiprocessor as `Workers` says.
  int workers = 0;
  FillPolicy fill = FillPolicy::kSplit;
  /// Dynamic shared memory for each worker, which its kernels use in turn.
  std::size_t shared_bytes = 0;
  /// The longest that a worker waits at one gate, and that `wait` waits while no task starts.
  std::chrono::milliseconds timeout{10'000};
  /// Where graphs run, in order with the stream's other work. It must outlive the runtime.
  cudaStream_t stream = nullptr;
};

/// Recorded tasks, in device memory. Only the runtime that recorded a graph runs it.
class TaskGraph {
 private:
  friend class RuntimeBase;
  std::shared_ptr<detail::DeviceGraph> uploaded_;
};

/// One host thread at a time may call a runtime.
class RuntimeBase {
 public:
  RuntimeBase(const RuntimeBase&) = delete;
  RuntimeBase& operator=(const RuntimeBase&) = delete;

  /// Keeps what `submits` submits, instead of running it. Then calls `wait`, and uploads the graph.
  TaskGraph record(const std::function<void()>& submits);

  /// Queues the graph on the stream as one kernel launch, after any tasks submitted so far.
  void launch(const TaskGraph& graph);

  /// Runs the tasks submitted outside `record`, and blocks until all launches have ended. After a
  /// stall it throws RuntimeError; the launches behind it are dropped, and the runtime stays
  /// usable.
  void wait();

  void run(const TaskGraph& graph) {
    launch(graph);
    wait();
  }

  int workers() const;

 protected:
  RuntimeBase(const detail::ResidentKernel& kernel, const RuntimeOptions& options);
  /// Waits for what was launched, and drops any error. Tasks that were only submitted do not run,
  /// since their memory may be gone.
  ~RuntimeBase();

  TaskId submit_packed(const detail::TaskRequest& request);
  Swimlane trace_with(const void* traced_entry, const TaskGraph& graph);

 private:
  std::unique_ptr<detail::Engine> engine_;
};

}  // namespace tw::cuda
