#pragma once

#include <tilewright/access.h>
#include <tilewright/detail/packing.h>
#include <tilewright/fill_policy.h>
#include <tilewright/runtime_error.h>
#include <tilewright/swimlane.h>
#include <tilewright/task_options.h>

#include <functional>
#include <memory>

namespace tw {

namespace runtime {
class Engine;
class Recording;
struct Lease;
}  // namespace runtime

/// Who hands tasks to cores.
enum class Dispatcher : std::uint8_t {
  kWorkers,    // Whichever worker has just finished a task.
  kDedicated,  // One more thread, which runs no tasks. Nor does the caller then.
};

struct RuntimeOptions {
  /// Threads that run tasks; the caller is one while it waits. Zero is one for each physical core
  /// that the process may use, less a dedicated dispatcher's.
  int workers = 0;
  Dispatcher dispatcher = Dispatcher::kWorkers;
  FillPolicy fill = FillPolicy::kSplit;
  /// Whether a core with nothing to do may take a task whose producers still run.
  bool gating = true;
  /// Whether to time every task, for `take_swimlane`.
  bool swimlane = false;
  /// Tasks in flight before `submit` waits.
  std::size_t task_slots = 4096;
  /// The size of the ring behind `Scope::allocate`.
  std::size_t temporary_bytes = std::size_t{16} << 20;
};

/// Recorded tasks. A graph owns its kernels and temporaries, and any runtime can run it.
class TaskGraph {
 public:
  TaskGraph();
  TaskGraph(TaskGraph&&) noexcept;
  TaskGraph& operator=(TaskGraph&&) noexcept;
  ~TaskGraph();

 private:
  friend class Runtime;
  std::unique_ptr<runtime::Recording> recording_;
};

/// Runs tasks in parallel, with the result of running them one by one in submission order.
/// One thread at a time may call it. A call from one of its own tasks throws RuntimeError.
class Runtime {
 public:
  Runtime();
  explicit Runtime(const RuntimeOptions& options);
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  /// Waits for the tasks, and drops any exception of theirs.
  ~Runtime();

  /// Adds the task `kernel(args...)`. An argument is `in`, `out` or `inout` of a view, a scalar,
  /// `blocks` or `after`. The kernel and the scalars are copied; viewed memory must outlive the
  /// task.
  template <class Kernel, class... Args>
  TaskId submit(std::string_view name, Kernel&& kernel, Args... args) {
    return detail::Call<std::decay_t<Kernel>, Args...>::pack(
        [this](const detail::TaskRequest& request) { return submit_packed(request); }, name,
        std::forward<Kernel>(kernel), args...);
  }

  /// Blocks until every task has ended, and rethrows the exception of the earliest that threw.
  /// Tasks that depend on one that threw are not run. The runtime stays usable.
  void wait();

  /// Keeps what `submits` submits, instead of running it.
  TaskGraph record(const std::function<void()>& submits);

  /// Calls `wait`, then runs the graph and blocks until it ends. Rethrows as `wait` does.
  void run(const TaskGraph& graph);

  /// Waits for the tasks, and returns those that ended since the last call.
  Swimlane take_swimlane();

  int workers() const;

 private:
  friend class Scope;
  TaskId submit_packed(const detail::TaskRequest& request);

  std::unique_ptr<runtime::Engine> engine_;
};

/// The lifetime of temporary tensors. Their memory is reused once the scope is gone and the tasks
/// submitted until then have ended. A scope must not outlive its runtime.
class Scope {
 public:
  explicit Scope(Runtime& runtime);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

  /// Uninitialised, and aligned to 64 bytes. Waits for earlier tasks if the ring is full.
  template <class T>
  std::span<T> allocate(std::size_t count) {
    static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= 64);
    return {static_cast<T*>(allocate_bytes(count, sizeof(T))), count};
  }

 private:
  void* allocate_bytes(std::size_t count, std::size_t element_bytes);

  runtime::Engine& engine_;
  std::shared_ptr<runtime::Lease> lease_;
};

/// What one fill policy costs per task, for kernels that read all their arguments.
struct FillCost {
  FillPolicy policy;
  double ready_ns;  // Independent empty tasks, which are dispatched ready.
  double gated_ns;  // The gap between the tasks of a chain, which are dispatched gated.
};

struct FillCalibration {
  int arguments;                  // Of 8 bytes each.
  std::array<FillCost, 3> costs;  // In the order of kFillPolicies.
  FillPolicy best;                // The least sum of the two costs.
};

/// Measures the fill policies on this machine, with a dedicated dispatcher and one worker. With no
/// counts given it tries 2, 4, ... 64 arguments.
std::vector<FillCalibration> calibrate_fill(std::vector<int> argument_counts = {});

}  // namespace tw
