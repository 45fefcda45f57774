#include <tilewright/runtime.h>

#include "runtime/cpu/engine.h"

namespace tw {

TaskGraph::TaskGraph() = default;
TaskGraph::TaskGraph(TaskGraph&&) noexcept = default;
TaskGraph& TaskGraph::operator=(TaskGraph&&) noexcept = default;
TaskGraph::~TaskGraph() = default;

Runtime::Runtime() : Runtime(RuntimeOptions()) {}
Runtime::Runtime(const RuntimeOptions& options)
    : engine_(std::make_unique<runtime::Engine>(options)) {}
Runtime::~Runtime() = default;

TaskId Runtime::submit_packed(const detail::TaskRequest& request) {
  return engine_->turn()->submit(request);
}

void Runtime::wait() { engine_->turn()->wait(); }

TaskGraph Runtime::record(const std::function<void()>& submits) {
  engine_->turn()->begin_recording();
  try {
    submits();
  } catch (...) {
    engine_->turn()->end_recording();
    throw;
  }
  TaskGraph graph;
  graph.recording_ = engine_->turn()->end_recording();
  graph.recording_->seal();
  engine_->reserve(graph.recording_->size());
  return graph;
}

void Runtime::run(const TaskGraph& graph) { engine_->turn()->run(graph.recording_.get()); }

Swimlane Runtime::take_swimlane() { return engine_->turn()->take_swimlane(); }

int Runtime::workers() const { return engine_->workers(); }

Scope::Scope(Runtime& runtime) : engine_(*runtime.engine_), lease_(engine_.turn()->open_scope()) {}

Scope::~Scope() { engine_.close_scope(*lease_); }

void* Scope::allocate_bytes(std::size_t count, std::size_t element_bytes) {
  return engine_.turn()->allocate(lease_, count, element_bytes);
}

}  // namespace tw
