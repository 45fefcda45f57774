#pragma once

#include <functional>
#include <memory>

#include "runtime/core/dependency_tracker.h"
#include "runtime/cpu/recording.h"
#include "runtime/cpu/scheduler.h"
#include "runtime/cpu/temporary_ring.h"

namespace tw::runtime {

/// The caller's side of a runtime: inference, back-pressure, temporaries and recording.
class Orchestrator {
 public:
  /// The only way in which it blocks.
  using Await = std::function<void(Goal)>;

  Orchestrator(Scheduler& scheduler, std::size_t temporary_bytes, Await await);

  TaskId submit(const TaskRequest& request);
  void wait();
  /// As `wait`, but keeps any exception for later.
  void drain() { retire_before(ring_.next()); }

  void begin_recording();
  /// Leaves the recording unsealed, so this is also the way to abandon one.
  std::unique_ptr<Recording> end_recording();
  void run(Recording* graph);

  std::shared_ptr<Lease> open_scope() const;
  void close_scope(Lease& lease) const;
  std::byte* allocate(const std::shared_ptr<Lease>& lease, std::size_t count,
                      std::size_t element_bytes);

  Swimlane take_swimlane();

 private:
  struct Recorder {
    explicit Recorder(std::size_t temporary_bytes);
    std::uint32_t serial;
    std::unique_ptr<Recording> recording;
    DependencyTracker tracker;
  };

  TaskId stream(const TaskRequest& request);
  TaskId publish(const TaskRequest& request, std::span<const TaskId> producers);
  TaskId record(const TaskRequest& request);
  void retire_before(std::uint64_t end);
  void refuse_while_recording(const char* call) const;

  Scheduler& scheduler_;
  TaskRing& ring_;
  SwimlaneLog* const swimlane_;
  const std::size_t temporary_bytes_;
  const Await await_;

  DependencyTracker tracker_;
  bool has_failures_ = false;  // Among the tasks retired since the last `wait`.
  TemporaryRing temporaries_;
  std::unique_ptr<Recorder> recorder_;
};

}  // namespace tw::runtime
