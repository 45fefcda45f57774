#pragma once

#include <tilewright/cuda/detail/list_launch.h>
#include <tilewright/cuda/runtime_base.h>

#include <array>
#include <string>

/// The part of tw::cuda::ListRuntime that does not depend on its kernels. Include list_runtime.cuh.
namespace tw::cuda {

namespace detail {
class DeviceLists;
class ListEngine;
}  // namespace detail

struct ListOptions {
  /// Resident thread blocks. Zero is one on each multiprocessor.
  int workers = 0;
  /// For each worker, as Task::scratch.
  std::size_t shared_bytes = 0;
  std::uint32_t page_bytes = 16 << 10;
  /// In each worker's ring, 16 at most. Zero is as many as fit beside a useful L1 cache.
  std::uint32_t pages = 0;
  /// Whether a page may be loaded before its task's gate opens. Turn it off to see what that gains.
  bool stages_ahead = true;
  /// The longest that a worker waits at one gate, and that `wait` waits while no task starts.
  std::chrono::milliseconds timeout{10'000};
  /// Where graphs run, in order with the stream's other work. It must outlive the runtime.
  cudaStream_t stream = nullptr;
};

/// Each page has the next `columns` of every row.
template <class T>
Staged staged(View2D<T> view, std::size_t columns) {
  return {access_of(tw::in(view)), columns * sizeof(T)};
}

struct TaskOptions {
  Staged staged = {};
  /// About how long it takes, by which the lists are balanced. Zero is a guess from `staged`.
  std::chrono::nanoseconds cost{0};
  LiveIf live = {};
};

namespace detail {
/// What only a task with a table of kernels of its own can ask for.
struct PackedOptions {
  /// Their pages follow those of TaskOptions::staged.
  std::span<const Staged> more_staged = {};
  /// Whether its kernel may end without waiting at its gate. The caller must then see to it that
  /// whatever follows the task also follows the task's producers in some other way.
  bool may_skip_gate = false;
};
}  // namespace detail

struct RunOptions {
  std::array<std::uint32_t, kParameters> parameters = {};
  /// The graph is repeated on the device this often, or until a task stops it.
  std::uint32_t most_rounds = 1;
  /// Whether the device notes the times of each task, for `swimlane`.
  bool times_tasks = false;

  bool operator==(const RunOptions&) const = default;
};

/// What a task has raised.
class TaskError : public RuntimeError {
 public:
  TaskError(const std::string& what, TaskId by, std::string text, std::int64_t number)
      : RuntimeError(what), task(by), message(std::move(text)), value(number) {}

  TaskId task;
  std::string message;
  std::int64_t value;
};

/// Recorded lists, in device memory. Only the runtime that recorded a graph runs it.
class ListGraph {
 public:
  bool operator==(const ListGraph&) const = default;

 private:
  friend class ListRuntimeBase;
  std::shared_ptr<detail::DeviceLists> uploaded_;
};

/// One host thread at a time may call a runtime.
class ListRuntimeBase {
 public:
  ListRuntimeBase(const detail::ResidentKernel& kernel, const ListOptions& options);
  ListRuntimeBase(const ListRuntimeBase&) = delete;
  ListRuntimeBase& operator=(const ListRuntimeBase&) = delete;
  /// Waits for what was launched, and drops any error.
  ~ListRuntimeBase();

  /// Keeps what `submits` submits, deals it to the workers, calls `wait`, and uploads it. A graph
  /// numbers its tasks from zero.
  ListGraph record(const std::function<void()>& submits);

  /// Queues the graph on the stream as one kernel launch.
  void launch(const ListGraph& graph, const RunOptions& options = {});

  /// Blocks until all launches have ended. After a stall or a TaskError the launches behind it are
  /// dropped, and the runtime stays usable.
  void wait();

  void run(const ListGraph& graph, const RunOptions& options = {}) {
    launch(graph, options);
    wait();
  }

  /// Waits, and gives the last round of the graph's last launch that had `times_tasks`.
  Swimlane swimlane(const ListGraph& graph);

  int workers() const;

  /// Whether `wait` has given up on a task that still runs. Freeing device memory then blocks.
  bool is_hung() const;

  /// For a caller that lays out arguments by itself. With kNoKernel the task only joins others.
  TaskId submit_packed(const detail::TaskRequest& request, const TaskOptions& options,
                       const detail::PackedOptions& packed = {});

 private:
  std::unique_ptr<detail::ListEngine> engine_;
};

}  // namespace tw::cuda
