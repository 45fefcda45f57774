#pragma once

#include <tilewright/runtime.h>

#include <exception>
#include <memory>
#include <mutex>

#include "runtime/cpu/parking.h"
#include "runtime/cpu/payload.h"
#include "runtime/cpu/ready_queue.h"
#include "runtime/cpu/stocked_queues.h"
#include "runtime/cpu/swimlane_log.h"
#include "runtime/cpu/task_ring.h"
#include "runtime/cpu/tuning.h"

namespace tw::runtime {

enum class Step : std::uint8_t {
  kWorked,
  kGated,    // The thread holds a task whose doorbell has not rung.
  kIdle,     // It found nothing to do.
  kTooFine,  // It worked, but on kernels so short that it only slows the other threads.
};

/// What the caller waits for: the end of a streamed task or, if null, of the replay.
using Goal = const Task*;

/// The dispatch protocol, as steps that never block. It starts no threads: a ThreadPool takes the
/// steps, or a test does in any order it likes. The two subclasses differ in who dispatches.
class Scheduler {
 public:
  static constexpr int kCaller = 0;  // The thread of the orchestrator.

  /// `options.workers` must be the real number. `cores` are those that the threads share.
  static std::unique_ptr<Scheduler> create(const RuntimeOptions& options, int cores);
  virtual ~Scheduler() = default;

  // For the threads. Each passes its own number.

  int threads() const { return threads_; }
  /// Whether the thread ever has work, and whether it can count on a core of its own then.
  virtual bool has_role(int thread) const = 0;
  virtual bool has_own_core(int thread) const = 0;
  const tuning::Restraint& restraint(int thread) const {
    return has_own_core(thread) ? tuning::kHelper : tuning::kReserve;
  }
  Parking& parking() { return parking_; }
  virtual Step step(int thread) = 0;
  /// As `step`, but it may go on while there is work and `goal`, if given, is not reached.
  virtual Step step_while_busy(int thread, Goal /*goal*/) { return step(thread); }
  /// Whether `step` may find something to do.
  virtual bool has_work(int thread) const = 0;
  /// After kGated, gives the task back unless its doorbell has just rung.
  virtual void withdraw(int thread) = 0;
  /// Hands on the thread's work, so that it can stop stepping. False if it must step again first.
  virtual bool try_hand_on(int /*thread*/) { return true; }
  /// A searcher that stops has to offer the work that it leaves.
  void end_search(int thread) {
    if (parking_.end_search(thread) && parking_.has_sleepers() && has_work(thread)) announce();
  }
  /// After kIdle, marks the thread asleep unless it has a reason to run.
  void prepare_to_sleep(int thread);
  /// Tasks submitted plus blocks acknowledged, which tells how fast the other threads are going.
  virtual std::uint64_t progress() const { return ring_.next(); }

  // For the orchestrator.

  TaskRing& ring() { return ring_; }
  SwimlaneLog* swimlane() { return swimlane_.get(); }
  /// Call after publishing work.
  void announce() {
    if (parking_.has_sleepers()) wake_dispatcher();
  }
  void reserve(std::size_t tasks) { pile_.reserve(tasks); }
  void start_replay(std::span<Task* const> roots, std::size_t sinks);
  /// seq_cst: shows the tasks' output, and comes after `enlist` for a caller about to sleep.
  bool reached(Goal goal) const {
    return goal != nullptr ? Status{goal->status.load()}.ended() : sinks_left_.load() == 0;
  }
  /// `prepare_to_sleep` for the caller, which is also woken when `goal` is reached.
  void prepare_to_await(Goal goal);
  /// The exception of the earliest task that threw, if any. Only while no task is in flight.
  std::exception_ptr take_exception();

 protected:
  /// What a thread needs to act as dispatcher. Others only take from its queue.
  struct Desk {
    ReadyQueue queue;
    alignas(kCacheLine) Task* next = nullptr;  // Ready, and kept because its inputs are in cache.
    std::size_t unreported_sinks = 0;
    int thread = 0;
  };

  Scheduler(const RuntimeOptions& options, int threads, int regulars);

  Nanoseconds stamp() const { return swimlane_ ? now() : 0; }

  // The dispatcher's side.

  virtual void wake_dispatcher() = 0;
  void enqueue(Desk& desk, std::span<Task* const> tasks);
  /// From the desk itself, or else the pile. Null if there is none.
  Task* take_ready(Desk& desk);
  Task* take_from_pile(Desk& desk);
  /// Keeps the first of a batch, and queues the rest.
  Task* keep_first(Desk& desk, std::span<Task* const> batch);
  /// Claims the next block of a ready task, and queues the task again if more are left.
  std::uint32_t claim_block(Desk& desk, Task& task);
  /// Records a block's end. After a task's last, counts the task off its consumers' gates; for the
  /// last of those, `try_stage` may do that instead. Returns one that became ready, or null, and
  /// queues the others.
  template <class TryStage>
  Task* complete(Desk& desk, Task& task, Outcome outcome, TryStage try_stage);
  void report_sinks(Desk& desk);
  /// Whether a task is fit to gate: each of its producers has ended, or else `is_running`.
  template <class IsRunning>
  static bool can_gate(const Task& task, IsRunning is_running);

  // The worker's side.

  /// False while the payload's gate is shut.
  bool poll_gate(Payload& payload) const;
  /// `task` is read only if the kernel throws.
  Outcome execute(detail::Invoke kernel, const Word* args, Block block, Task* const& task);

  const FillPolicy fill_;
  const bool gating_;
  const int threads_;
  const std::unique_ptr<SwimlaneLog> swimlane_;
  TaskRing ring_;
  SharedPile pile_;
  StockedQueues stocked_;
  Parking parking_;

 private:
  Link end_task(Desk& desk, Task& task, bool failed);
  template <class TryStage>
  Task* release_several(Desk& desk, const TaskTable& table, const Edge* edge, bool failed,
                        TryStage try_stage);
  void keep_exception(const Task& task);

  alignas(kCacheLine) std::atomic<Goal> awaited_{nullptr};      // The caller, before it sleeps.
  alignas(kCacheLine) std::atomic<std::size_t> sinks_left_{0};  // Dispatchers, during a replay.

  std::mutex exception_mutex_;
  std::exception_ptr exception_;
  std::uint64_t thrower_ = 0;
};

std::unique_ptr<Scheduler> make_worker_dispatch(const RuntimeOptions& options, int cores);
std::unique_ptr<Scheduler> make_dedicated_dispatch(const RuntimeOptions& options, int cores);

}  // namespace tw::runtime
