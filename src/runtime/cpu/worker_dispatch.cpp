// Each worker is its own dispatcher: it completes its task, releases the consumers, and writes its
// own next payload. No other thread is in the path of an edge.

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
  bool too_fine(Nanoseconds kernel) {
    const bool tiny = kernel < tuning::kTinyKernel;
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
  explicit WorkerDispatch(const RuntimeOptions& options)
      : Scheduler(options, options.workers), cores_(options.workers) {
    for (int thread = 0; thread < threads_; ++thread) cores_[thread].thread = thread;
  }

  Step step(int thread) override {
    return step_while(cores_[thread], [] { return false; });
  }

  Step step_while_busy(int thread, Goal goal) override {
    return step_while(cores_[thread], [&] { return goal == nullptr || !reached(goal); });
  }

  bool has_work(int /*thread*/) const override {
    return ring_.has_unadmitted() || pile_.size() != 0 ||
           std::ranges::any_of(cores_,
                               [](const Core& core) { return core.desk.queue.size() != 0; });
  }

  void withdraw(int thread) override {
    Task*& staged = cores_[thread].staged;
    if (staged->gate.try_withdraw()) staged = nullptr;
  }

  bool try_leave(int thread) override {
    Core& core = cores_[thread];
    if (core.staged != nullptr) withdraw(thread);
    if (core.staged != nullptr) return false;
    if (core.desk.next != nullptr)
      enqueue(core.desk, std::array{std::exchange(core.desk.next, nullptr)});
    report_sinks(core.desk);
    end_search(thread);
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
    GrainGauge gauge;
    Assignment assignment;  // This and the report are kept only for tasks that are timed.
    Report report;
    alignas(kCacheLine) std::atomic<std::uint64_t> acknowledged{0};
  };

  void wake_dispatcher() override { parking_.offer_work(); }

  template <class GoOn>
  [[gnu::always_inline]] Step step_while(Core& core, GoOn go_on) {
    const bool is_helper = core.thread != kCaller;
    const bool traced = swimlane_ != nullptr;
    do {
      Task* task = core.staged;
      if (task != nullptr) {
        if (!poll_gate(core.payload)) return wait_at_gate(core);
        core.staged = nullptr;
      } else {
        task = take_ready(core.desk);
        if (task == nullptr) task = steal(core);
        if (task == nullptr) {
          task = ring_.claim();
          if (task == nullptr) return go_idle(core);
          if (!ring_.admit(*task)) continue;
        }
        end_search(core.thread);
        dispatch(core, *task, false, traced);
      }
      const bool sampled = is_helper && core.gauge.wants_sample();
      const Outcome outcome =
          sampled || traced ? execute_timed(core, task) : execute(core.payload, task);
      complete(core.desk, *task, outcome,
               [&](Task& consumer) { return try_stage(core, consumer); });
      if (sampled && core.gauge.too_fine(core.report.finished - core.report.started)) {
        return Step::kTooFine;
      }
    } while (go_on());
    return Step::kWorked;
  }

  Step wait_at_gate(const Core& core) {
    if (!has_work(core.thread)) return Step::kGated;
    withdraw(core.thread);
    return Step::kWorked;
  }

  Step go_idle(Core& core) {
    report_sinks(core.desk);
    parking_.begin_search(core.thread);
    return Step::kIdle;
  }

  Task* steal(Core& thief) {
    for (int i = thief.thread + 1; i < thief.thread + threads_; ++i) {
      ReadyQueue& victim = cores_[i < threads_ ? i : i - threads_].desk.queue;
      if (victim.size() == 0) continue;
      std::array<Task*, kBatch> batch;
      if (Task* task = keep_first(thief.desk, {batch.data(), victim.take(batch)})) return task;
    }
    return nullptr;
  }

  void end_search(int thread) {
    if (parking_.end_search(thread) && parking_.has_sleepers() && has_work(thread)) announce();
  }

  /// Writes the payload as its dispatcher, and then receives it as its worker.
  [[gnu::always_inline]] void dispatch(Core& core, Task& task, bool gated, bool traced) {
    const std::uint32_t block = claim_block(core.desk, task);
    if (traced) core.assignment = {&task, block, gated, now()};
    core.payload.write(task, block, gated, fill_);
    if (traced) core.report.received = now();
    core.acknowledged.store(core.acknowledged.load(std::memory_order_relaxed) + 1,
                            std::memory_order_relaxed);
    core.payload.fill(fill_);
  }

  [[gnu::noinline]] Outcome execute_timed(Core& core, Task* task) {
    core.report.started = now();
    core.report.outcome = execute(core.payload, task);
    core.report.finished = now();
    if (swimlane_) swimlane_->note_block(core.thread, core.assignment, core.report);
    return core.report.outcome;
  }

  /// Staging shares a step with the producer's own arrival, which until then keeps the consumer's
  /// record from being reused. An open gate and empty queues mean that a producer has a core.
  bool try_stage(Core& core, Task& consumer) {
    if (!gating_ || consumer.gate.read().pending() == 1 || core.desk.queue.size() != 0)
      return false;
    const auto is_open = [](const Task& producer) { return producer.gate.read().open(); };
    if (core.desk.next != nullptr || !can_gate(consumer, is_open) || has_work(core.thread) ||
        !consumer.gate.try_stage(1)) {
      return false;
    }
    core.staged = &consumer;
    dispatch(core, consumer, true, swimlane_ != nullptr);
    return true;
  }

  std::vector<Core> cores_;
};

}  // namespace

std::unique_ptr<Scheduler> make_worker_dispatch(const RuntimeOptions& options) {
  return std::make_unique<WorkerDispatch>(options);
}

}  // namespace tw::runtime
