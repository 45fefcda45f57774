#include "runtime/cpu/orchestrator.h"

#include <limits>
#include <string>

namespace tw::runtime {
namespace {

constexpr KernelType kEmptyKernel{[](const Word*, Block) {}, nullptr, 0};
constexpr TaskRequest kJoin{.name = "(join)", .kernel = &kEmptyKernel};

// The id of a recorded task is this flag, its recording's serial number, and its place there.
constexpr std::uint64_t kRecorded = std::uint64_t{1} << 63;
constexpr std::uint64_t kPlaceMask = 0xFFFF'FFFF;

std::uint64_t recorded_id(std::uint32_t serial, std::uint64_t place) {
  return kRecorded | std::uint64_t{serial} << 32 | place;
}

[[noreturn]] void refuse(const TaskRequest& request, const std::string& reason) {
  throw RuntimeError("task '" + std::string(request.name) + "': " + reason);
}

inline std::span<const TaskId> infer(DependencyTracker& tracker, std::uint64_t number,
                                     const TaskRequest& request, std::span<const TaskId> after) {
  try {
    return tracker.add(TaskId{number}, request.accesses, after);
  } catch (const RuntimeError& error) {
    refuse(request, error.what());
  }
}

}  // namespace

Orchestrator::Recorder::Recorder(std::size_t temporary_bytes)
    : recording(std::make_unique<Recording>(temporary_bytes)) {
  static std::atomic<std::uint32_t> recordings{0};
  serial = recordings++ | 1U << 31;  // Never 0, which stands for no recording.
}

Orchestrator::Orchestrator(Scheduler& scheduler, std::size_t temporary_bytes, Await await)
    : scheduler_(scheduler),
      ring_(scheduler.ring()),
      swimlane_(scheduler.swimlane()),
      temporary_bytes_(temporary_bytes),
      await_(std::move(await)),
      temporaries_(temporary_bytes) {}

TaskId Orchestrator::submit(const TaskRequest& request) {
  constexpr std::size_t kMostBlocks = std::numeric_limits<std::int32_t>::max();
  if (request.blocks > kMostBlocks) {
    refuse(request, "it has " + std::to_string(request.blocks) + " blocks, and the limit is " +
                        std::to_string(kMostBlocks));
  }
  if (request.blocks > 0) return recorder_ ? record(request) : stream(request);

  // With no block to run, the task still takes its place in the order.
  TaskRequest empty = request;
  empty.kernel = &kEmptyKernel;
  empty.blocks = 1;
  const TaskId task = submit(empty);
  if (request.kernel->destroy != nullptr) request.kernel->destroy(request.args);
  return task;
}

inline TaskId Orchestrator::stream(const TaskRequest& request) {
  for (const TaskId task : request.after) {
    if (task >= TaskId{ring_.next()}) {
      refuse(request, "tw::after names a task that was recorded, or not submitted to this runtime");
    }
  }
  if (tracker_.wants_joins()) {
    tracker_.add_joins([this](std::span<const TaskId> joined) { return publish(kJoin, joined); });
  }
  return publish(request, infer(tracker_, ring_.next(), request, request.after));
}

inline TaskId Orchestrator::publish(const TaskRequest& request, std::span<const TaskId> producers) {
  const std::uint64_t number = ring_.next();
  while (!ring_.has_room(request.kernel->words, producers.size())) {
    // A quarter of the ring at a time, so that the caller changes roles rarely.
    retire_before(ring_.oldest() + (number - ring_.oldest() + 3) / 4);
  }
  const auto has_failed = [this](TaskId producer) { return tracker_.has_failed(producer); };
  const bool cancelled = has_failures_ && std::ranges::any_of(producers, has_failed);
  if (swimlane_ != nullptr) {
    swimlane_->note_task(request.name, producers, swimlane_->next_id() - number);
    swimlane_->mark_submitted(1);
  }
  ring_.publish(request, producers, cancelled);
  scheduler_.announce();
  return TaskId{number};
}

void Orchestrator::retire_before(std::uint64_t end) {
  if (end <= ring_.oldest()) return;
  // The newest is likely to end last, so one wait mostly does for all.
  await_(&ring_.task(end - 1));
  for (std::uint64_t number = ring_.oldest(); number < end; ++number) {
    const Task& task = ring_.task(number);
    if (!scheduler_.reached(&task)) await_(&task);
    if (!Status{task.status.load(std::memory_order_relaxed)}.failed()) continue;
    tracker_.mark_failed(TaskId{number});
    has_failures_ = true;
    end = ring_.next();  // Tasks in flight learn of the failure from this record, so it must stay.
  }
  ring_.retire_before(end);
  tracker_.retire_before(TaskId{end});
}

void Orchestrator::wait() {
  refuse_while_recording("wait");
  drain();
  tracker_.clear_failures();
  has_failures_ = false;
  if (const std::exception_ptr error = scheduler_.take_exception()) std::rethrow_exception(error);
}

Swimlane Orchestrator::take_swimlane() {
  if (swimlane_ == nullptr) {
    throw RuntimeError("there is no swimlane to take: RuntimeOptions::swimlane is off");
  }
  drain();
  return swimlane_->take();
}

// Graphs.

void Orchestrator::refuse_while_recording(const char* call) const {
  if (recorder_) throw RuntimeError(std::string(call) + " cannot be called inside record");
}

void Orchestrator::begin_recording() {
  refuse_while_recording("record");
  recorder_ = std::make_unique<Recorder>(temporary_bytes_);
}

TaskId Orchestrator::record(const TaskRequest& request) {
  Recording& recording = *recorder_->recording;
  std::vector<TaskId> after;
  for (const TaskId task : request.after) {
    if (task < TaskId{ring_.next()}) continue;  // A run waits for every streamed task anyway.
    const std::uint64_t place = static_cast<std::uint64_t>(task) & kPlaceMask;
    if (task != TaskId{recorded_id(recorder_->serial, place)} || place >= recording.size()) {
      refuse(request, "tw::after names a task that is not part of this recording");
    }
    after.push_back(TaskId{place});
  }
  if (recorder_->tracker.wants_joins()) {
    recorder_->tracker.add_joins([&](std::span<const TaskId> joined) {
      recording.append(kJoin, joined);
      return TaskId{recording.size() - 1};
    });
  }
  recording.append(request, infer(recorder_->tracker, recording.size(), request, after));
  return TaskId{recorded_id(recorder_->serial, recording.size() - 1)};
}

std::unique_ptr<Recording> Orchestrator::end_recording() {
  return std::move(std::exchange(recorder_, nullptr)->recording);
}

void Orchestrator::run(Recording* graph) {
  refuse_while_recording("run");
  wait();
  if (graph == nullptr || graph->size() == 0) return;
  scheduler_.reserve(graph->size());  // Allocates only for another runtime's graph.
  graph->begin_run(swimlane_);
  scheduler_.start_replay(graph->roots(), graph->sinks());
  await_(nullptr);
  graph->end_run();
  if (swimlane_ != nullptr) ring_.set_swimlane_shift(swimlane_->next_id() - ring_.next());
  wait();
}

// Temporaries.

std::shared_ptr<Lease> Orchestrator::open_scope() const {
  return std::make_shared<Lease>(Lease{.recording = recorder_ ? recorder_->serial : 0});
}

void Orchestrator::close_scope(Lease& lease) const {
  lease.open = false;
  lease.tasks_end = ring_.next();
}

std::byte* Orchestrator::allocate(const std::shared_ptr<Lease>& lease, std::size_t count,
                                  std::size_t element_bytes) {
  if (lease->recording != (recorder_ ? recorder_->serial : 0)) {
    throw RuntimeError(
        "a Scope must be opened and used in the same recording, or both outside one");
  }
  // In a graph, tasks that reuse memory are ordered after its last users by inference alone.
  if (recorder_) {
    return recorder_->recording->temporaries().allocate(count, element_bytes, lease,
                                                        [](std::uint64_t) {});
  }
  temporaries_.release_before(ring_.oldest());
  std::byte* memory = temporaries_.allocate(count, element_bytes, lease,
                                            [this](std::uint64_t end) { retire_before(end); });
  // A failed task that used these bytes should not cancel their new users.
  if (has_failures_)
    tracker_.forget(reinterpret_cast<std::uintptr_t>(memory), count * element_bytes);
  return memory;
}

}  // namespace tw::runtime
