// Each worker is its own dispatcher: it completes its task, releases the consumers, and takes its
// own next task. No other thread is in the path of an edge.

#include "runtime/cpu/scheduler-inl.h"

namespace tw::runtime {
namespace {

/// Times some of a helper's kernels, to tell when they are too short to be worth sharing.
class GrainGauge {
 public:
  bool wants_sample() {
    if (untimed_left_ == 0) return true;
    --untimed_left_;
    return false;
  }

  /// True after a run of tiny kernels.
  bool too_fine(bool tiny) {
    if (tiny && ++tiny_in_a_row_ < tuning::kTinyKernelsToStandBack) return false;
    tiny_in_a_row_ = 0;
    untimed_left_ = tuning::kTasksBetweenSamples;
    return tiny;
  }

 private:
  int untimed_left_ = 0;
  int tiny_in_a_row_ = 0;
};

class WorkerDispatch final : public Scheduler {
 public:
  WorkerDispatch(const RuntimeOptions& options, int cores)
      : Scheduler(options, options.workers, cores), cores_(options.workers) {
    for (int thread = 0; thread < threads_; ++thread)
      cores_[thread].thread = cores_[thread].desk.thread = thread;
  }

  bool has_role(int /*thread*/) const override { return true; }
  bool has_own_core(int thread) const override { return !parking_.is_reserve(thread); }

  Step step(int thread) override {
    return step_while(cores_[thread], [] { return false; });
  }

  Step step_while_busy(int thread, Goal goal) override {
    if (goal == nullptr) return step_while(cores_[thread], [] { return true; });
    return step_while(cores_[thread], [&] { return !reached(goal); });
  }

  bool has_work(int /*thread*/) const override {
    return ring_.has_unadmitted() || pile_.size() != 0 ||
           stocked_.any_of(0, [&](int owner) { return cores_[owner].desk.queue.size() != 0; });
  }

  void withdraw(int thread) override {
    Task*& staged = cores_[thread].staged;
    if (staged->gate.try_withdraw()) staged = nullptr;
  }

  bool try_hand_on(int thread) override {
    Core& core = cores_[thread];
    if (core.staged != nullptr) withdraw(thread);
    if (core.staged != nullptr) return false;
    if (core.desk.next != nullptr)
      enqueue(core.desk, std::array{std::exchange(core.desk.next, nullptr)});
    report_sinks(core.desk);
    return true;
  }

  std::uint64_t progress() const override {
    std::uint64_t total = ring_.next();
    for (const Core& core : cores_) total += core.acknowledged.load(std::memory_order_relaxed);
    return total;
  }

 private:
  /// Written by its own thread alone, but for the desk's queue.
  struct Core {
    Desk desk;
    Payload payload;
    int thread = 0;
    Task* staged = nullptr;
    std::uint64_t admitted_until = 0;
    std::size_t admission_batch = 1;
    GrainGauge gauge;
    Assignment assignment;
    Report report;
    alignas(kCacheLine) std::atomic<std::uint64_t> acknowledged{0};
  };

  void wake_dispatcher() override { parking_.offer_work(); }

  template <class GoOn>
  Step step_while(Core& core, GoOn go_on) {
    const bool plain = core.thread == kCaller && !swimlane_;
    for (bool worked = false; !worked || go_on(); worked = true) {
      Task* task = core.staged;
      if (task != nullptr) {
        if (!poll_gate(core.payload)) return worked ? Step::kWorked : wait_at_gate(core);
      } else {
        task = take_ready(core.desk);
        if (task == nullptr) {
          // Admitting comes first, since a thief and its victim both pay for a theft.
          const TaskRing::Claim claim = ring_.claim(core.admission_batch);
          if (claim.count > 0) task = admit(core, claim);
          if (task == nullptr) task = steal(core);
          if (task == nullptr && claim.count == 0) return worked ? Step::kWorked : go_idle(core);
          if (task == nullptr) continue;
        }
        end_search(core.thread);
      }
      if (plain && core.staged == nullptr) {
        do {
          task = finish(core, *task, run_ready(core, task, claim_block(core.desk, *task)));
        } while (task != nullptr && go_on());
        core.desk.next = task;
      } else if (run_with_care(core, task)) {
        return Step::kTooFine;
      }
    }
    return Step::kWorked;
  }

  /// A worker needs no payload to tell itself of a ready task: the kernel reads the record.
  [[gnu::always_inline]] Outcome run_ready(Core& core, Task* task, std::uint32_t block) {
    acknowledge(core);
    return execute(task->kernel_unless_cancelled(), task->args, {block, task->blocks}, task);
  }

  [[gnu::always_inline]] Task* finish(Core& core, Task& task, Outcome outcome) {
    return complete(core.desk, task, outcome,
                    [this, &core](Task& consumer) { return try_stage(core, consumer); });
  }

  /// For a task that is gated, timed or far from the caller's cache. True if tasks are too fine.
  bool run_with_care(Core& core, Task* task) {
    const bool gated = std::exchange(core.staged, nullptr) != nullptr;
    const bool sampled = core.thread != kCaller && core.gauge.wants_sample();
    const bool timed = sampled || swimlane_;
    Report& report = core.report;
    if (!gated) {
      core.assignment = {task, 0, false, stamp()};
      core.assignment.block = claim_block(core.desk, *task);
      report.received = stamp();
    }
    if (core.thread != kCaller) prefetch_consumers(*task);
    if (timed) report.started = now();
    const Payload& payload = core.payload;
    report.outcome = gated ? execute(payload.kernel, payload.args.data(), payload.block, task)
                           : run_ready(core, task, core.assignment.block);
    if (timed) report.finished = now();
    if (swimlane_) swimlane_->note_block(core.thread, core.assignment, report);
    const Nanoseconds kernel = report.finished - report.started;
    core.desk.next = finish(core, *task, report.outcome);
    return sampled && core.gauge.too_fine(kernel < restraint(core.thread).tiny_kernel);
  }

  /// The caller wrote the records last, and they can come over while the kernel runs.
  static void prefetch_consumers(const Task& task) {
    // acquire: shows the edges that admitters have linked.
    Link link = Status{task.status.load(std::memory_order_acquire)}.consumers();
    for (int i = 0; link != Link::kNone && i < tuning::kConsumersToPrefetch; ++i) {
      const Edge& edge = task.table->edge(link);
      prefetch_for_write(&task.table->tasks[edge.consumer]);
      link = edge.next;
    }
  }

  /// Alone, a thread admits one task at a time, and finds its producers ended. Once another has
  /// moved the cursor, batches spare both most of their misses.
  [[gnu::always_inline]] Task* admit(Core& core, TaskRing::Claim claim) {
    const bool alone = std::exchange(core.admitted_until, claim.first + claim.count) == claim.first;
    core.admission_batch = alone ? (core.admission_batch + 1) / 2 : tuning::kAdmissionBatch;
    return claim.count == 1 ? ring_.admit(claim.first) : admit_batch(core, claim);
  }

  [[gnu::noinline]] Task* admit_batch(Core& core, TaskRing::Claim claim) {
    ring_.prefetch(claim);
    std::array<Task*, tuning::kAdmissionBatch> ready;
    std::size_t count = 0;
    for (std::size_t i = 0; i < claim.count; ++i) {
      if (Task* task = ring_.admit(claim.first + i)) ready[count++] = task;
    }
    return keep_first(core.desk, {ready.data(), count});
  }

  Step wait_at_gate(const Core& core) {
    if (!has_work(core.thread)) return Step::kGated;
    withdraw(core.thread);
    return Step::kWorked;
  }

  Step go_idle(Core& core) {
    report_sinks(core.desk);
    if (core.desk.queue.size() == 0) stocked_.clear(core.thread);
    parking_.begin_search(core.thread);
    return Step::kIdle;
  }

  Task* steal(Core& thief) {
    Task* stolen = nullptr;
    stocked_.any_of(thief.thread + 1, [&](int owner) {
      ReadyQueue& victim = cores_[owner].desk.queue;
      if (owner == thief.thread || victim.size() == 0) return false;
      std::array<Task*, kBatch> batch;
      stolen = keep_first(thief.desk, {batch.data(), victim.take(batch)});
      return stolen != nullptr;
    });
    return stolen;
  }

  static void acknowledge(Core& core) {
    core.acknowledged.store(core.acknowledged.load(std::memory_order_relaxed) + 1,
                            std::memory_order_relaxed);
  }

  /// Staging shares a step with the producer's own arrival, which until then keeps the consumer's
  /// record from being reused. An open gate and empty queues mean that a producer has a core.
  bool try_stage(Core& core, Task& consumer) {
    if (!gating_ || consumer.gate.read().pending() == 1 || core.desk.queue.size() != 0)
      return false;
    const auto is_open = [](const Task& producer) { return producer.gate.read().open(); };
    if (!can_gate(consumer, is_open) || has_work(core.thread) || !consumer.gate.try_stage(1)) {
      return false;
    }
    core.staged = &consumer;
    core.assignment = {&consumer, 0, true, stamp()};
    core.payload.write(consumer, 0, true, fill_);
    core.report.received = stamp();
    acknowledge(core);
    core.payload.fill(fill_);
    return true;
  }

  std::vector<Core> cores_;
};

}  // namespace

std::unique_ptr<Scheduler> make_worker_dispatch(const RuntimeOptions& options, int cores) {
  return std::make_unique<WorkerDispatch>(options, cores);
}

}  // namespace tw::runtime
