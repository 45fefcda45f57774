#include <tilewright/cuda/runtime_base.h>

#include <optional>
#include <string>

#include "runtime/cuda/device.h"
#include "runtime/cuda/device_graph.h"
#include "runtime/cuda/launcher.h"
#include "runtime/cuda/timeline.h"

namespace tw::cuda {
namespace detail {

class Engine {
 public:
  Engine(const ResidentKernel& kernel, const RuntimeOptions& options)
      : kernel_(kernel),
        options_(options),
        workers_(count_workers()),
        launcher_(options, workers_) {}

  int workers() const { return workers_; }
  Launcher& launcher() { return launcher_; }

  TaskId submit(const TaskRequest& task) {
    for (const Access& access : task.accesses) device_.require_reachable(access, task.name);
    if (!recorder_) recorder_.emplace(next_id_, kernel_.argument_bytes);
    return recorder_->add(task.name, task.kernel, task.arguments, task.accesses, task.after);
  }

  std::shared_ptr<DeviceGraph> record(const std::function<void()>& submits) {
    flush("record");
    recorder_.emplace(next_id_, kernel_.argument_bytes);
    recording_ = true;
    try {
      submits();
    } catch (...) {
      take_recording();
      throw;
    }
    return upload(take_recording());
  }

  void launch(const std::shared_ptr<DeviceGraph>& graph) {
    require_own(graph);
    flush("launch");
    launcher_.launch(kernel_, graph, nullptr);
  }

  void wait() {
    flush("wait");
    launcher_.wait();
  }

  Swimlane trace(const void* traced_entry, const std::shared_ptr<DeviceGraph>& graph) {
    require_own(graph);
    wait();
    ResidentKernel traced = kernel_;
    traced.entry = traced_entry;
    device_.require_resident(traced, options_.shared_bytes, workers_);

    const std::size_t tasks = graph->recording().tasks.size();
    if (stamps_.size() != tasks) stamps_ = Array<Stamps>(tasks);
    launcher_.launch(traced, graph, stamps_.data());
    launcher_.wait();

    const std::vector<Stamps> by_position = stamps_.to_host();
    std::vector<Stamps> by_task(tasks);
    for (std::uint32_t position = 0; position < tasks; ++position) {
      by_task[graph->task_at(position)] = by_position[position];
    }
    return to_swimlane(graph->recording(), by_task, workers_, device_.nominal_ns_per_cycle());
  }

 private:
  int count_workers() const {
    if (options_.workers < 0) throw RuntimeError("the option 'workers' must not be negative");
    const int workers = options_.workers > 0 ? options_.workers
                                             : device_.multiprocessors() *
                                                   static_cast<int>(kernel_.per_multiprocessor);
    device_.require_resident(kernel_, options_.shared_bytes, workers);
    return workers;
  }

  void require_own(const std::shared_ptr<DeviceGraph>& graph) const {
    if (!graph || graph->owner() != identity_.get()) {
      throw RuntimeError("this runtime did not record the graph that it was asked to run");
    }
  }

  /// Launches the tasks that were submitted outside `record`.
  void flush(const std::string& call) {
    if (recording_) throw RuntimeError(call + " cannot be called inside record");
    device_.require_current();
    if (recorder_) launcher_.launch(kernel_, upload(take_recording()), nullptr);
  }

  Recording take_recording() {
    next_id_ = recorder_->next_id();
    Recording recording = std::move(*recorder_).finish();
    recorder_.reset();
    recording_ = false;
    return recording;
  }

  std::shared_ptr<DeviceGraph> upload(Recording recording) {
    launcher_.wait();  // The copies would wait for the device too, but with no limit.
    return std::make_shared<DeviceGraph>(std::move(recording), workers_, identity_);
  }

  ResidentKernel kernel_;
  RuntimeOptions options_;
  Device device_;
  int workers_;
  Launcher launcher_;
  Array<Stamps> stamps_{0};
  /// Graphs share it, so no later runtime can have the same address while they live.
  std::shared_ptr<const void> identity_ = std::make_shared<char>();

  std::optional<Recorder> recorder_;
  bool recording_ = false;
  std::uint64_t next_id_ = 0;
};

}  // namespace detail

RuntimeBase::RuntimeBase(const detail::ResidentKernel& kernel, const RuntimeOptions& options)
    : engine_(std::make_unique<detail::Engine>(kernel, options)) {}

RuntimeBase::~RuntimeBase() {
  try {
    engine_->launcher().wait();
  } catch (const std::exception&) {
    // Freeing memory waits for the device, which a task that never ends would make forever.
    if (engine_->launcher().hung()) static_cast<void>(engine_.release());
  }
}

TaskGraph RuntimeBase::record(const std::function<void()>& submits) {
  TaskGraph graph;
  graph.uploaded_ = engine_->record(submits);
  return graph;
}

void RuntimeBase::launch(const TaskGraph& graph) { engine_->launch(graph.uploaded_); }
void RuntimeBase::wait() { engine_->wait(); }
int RuntimeBase::workers() const { return engine_->workers(); }

TaskId RuntimeBase::submit_packed(const detail::TaskRequest& request) {
  return engine_->submit(request);
}

Swimlane RuntimeBase::trace_with(const void* traced_entry, const TaskGraph& graph) {
  return engine_->trace(traced_entry, graph.uploaded_);
}

}  // namespace tw::cuda
