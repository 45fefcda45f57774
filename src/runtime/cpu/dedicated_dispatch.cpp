// One thread dispatches for all the workers. It alone admits and completes tasks and rings
// doorbells; a worker sees only its payloads. Each core has two, so that the next can be written
// while the present one runs.

#include "runtime/cpu/scheduler-inl.h"

namespace tw::runtime {
namespace {

constexpr std::uint32_t kPayloadsPerCore = 2;

struct alignas(kCacheLine) Answer {
  std::atomic<std::uint32_t> sequence{0};  // Publishes the report, and the kernel's output.
  Report report;
};

/// Payloads are numbered from 1, and take the slots in turn. Sequence numbers are seq_cst, so that
/// a thread about to sleep either sees one or is seen by its writer.
struct Core {
  // Written by the dispatcher.
  std::array<Payload, kPayloadsPerCore> payloads;
  std::array<Assignment, kPayloadsPerCore> assignments;
  std::uint32_t posted = 0;
  std::uint32_t collected = 0;
  const Task* staged = nullptr;  // The last task posted, while its gate is shut.
  bool may_withdraw = false;     // Whether that payload may yet come back without having run.

  // Written by the worker.
  std::array<Answer, kPayloadsPerCore> answers;
  alignas(kCacheLine) std::atomic<std::uint32_t> acknowledged{0};
  alignas(kCacheLine) std::uint32_t current = 1;
  bool holding = false;
  Report report;

  static std::uint32_t slot(std::uint32_t number) { return number % kPayloadsPerCore; }

  bool has_payload() const { return payloads[slot(current)].sequence.load() == current; }

  std::uint32_t load() const { return posted - collected; }
  const Assignment& front() const { return assignments[slot(collected + 1)]; }
  bool has_report() const {
    return load() > 0 && answers[slot(collected + 1)].sequence.load() == collected + 1;
  }
  /// The task that the worker has acknowledged and is free to run, or null.
  const Task* running() const {
    const bool begun = load() > 0 && acknowledged.load(std::memory_order_relaxed) != collected;
    return begun && !(may_withdraw && load() == 1) ? front().task : nullptr;
  }
};

class DedicatedDispatch final : public Scheduler {
 public:
  DedicatedDispatch(const RuntimeOptions& options, int cores)
      : Scheduler(options, kFirstWorker + options.workers, kFirstWorker + options.workers),
        cores_(options.workers),
        crowded_(options.workers + 1 > cores) {}

  Step step(int thread) override {
    if (thread == kCaller) return Step::kIdle;
    return thread == kDispatcher ? dispatcher_step() : worker_step(cores_[thread - kFirstWorker]);
  }

  bool has_work(int thread) const override {
    if (thread == kCaller) return false;
    if (thread != kDispatcher) return cores_[thread - kFirstWorker].has_payload();
    return std::ranges::any_of(cores_, &Core::has_report) ||
           (backlog() < cores_.size() && ring_.has_unadmitted()) || core_for_ready_task() >= 0;
  }

  void withdraw(int thread) override { withdraw(cores_[thread - kFirstWorker]); }
  bool has_role(int thread) const override { return thread != kCaller; }
  bool has_own_core(int /*thread*/) const override { return !crowded_; }
  void wake_dispatcher() override { parking_.rouse(kDispatcher); }

 private:
  static constexpr int kDispatcher = 1;
  static constexpr int kFirstWorker = 2;

  // The worker.

  Step worker_step(Core& core) {
    const std::uint32_t slot = Core::slot(core.current);
    Payload& payload = core.payloads[slot];
    if (!core.holding) {
      if (!core.has_payload()) return Step::kIdle;
      core.holding = true;
      core.report.received = stamp();
      payload.fill(fill_);
      core.acknowledged.store(core.current, std::memory_order_relaxed);
    } else if (poll_gate(payload)) {
      core.report.started = stamp();
      core.report.outcome =
          execute(payload.kernel, payload.args.data(), payload.block, core.assignments[slot].task);
      core.report.finished = stamp();
      answer(core);
    } else if (work_is_waiting_.load(std::memory_order_relaxed)) {
      withdraw(core);
    } else {
      return Step::kGated;
    }
    return Step::kWorked;
  }

  void withdraw(Core& core) {
    if (!core.assignments[Core::slot(core.current)].task->gate.try_withdraw()) return;
    core.report.outcome = Outcome::kWithdrawn;
    answer(core);
  }

  void answer(Core& core) {
    Answer& answer = core.answers[Core::slot(core.current)];
    answer.report = core.report;
    answer.sequence.store(core.current++);
    core.holding = false;
    announce();
  }

  // The dispatcher.

  Step dispatcher_step() {
    bool worked = false;
    for (int core = 0; core < std::ssize(cores_); ++core) worked |= collect(core);
    if (backlog() < cores_.size()) worked |= admit();
    for (int core = core_for_ready_task(); core >= 0; core = core_for_ready_task()) {
      post(core, *take_ready(desk_), false);
      worked = true;
    }
    const bool waiting = backlog() > 0;
    if (work_is_waiting_.load(std::memory_order_relaxed) != waiting) {
      work_is_waiting_.store(waiting, std::memory_order_relaxed);
    }
    if (gating_ && may_stage_ && !waiting && !ring_.has_unadmitted()) worked |= stage();
    if (!waiting) report_sinks(desk_);
    return worked ? Step::kWorked : Step::kIdle;
  }

  std::size_t backlog() const {
    return (desk_.next != nullptr ? 1 : 0) + desk_.queue.size() + pile_.size();
  }

  bool collect(int index) {
    Core& core = cores_[index];
    if (!core.has_report()) return false;
    const Assignment assignment = core.front();
    const Report report = core.answers[Core::slot(++core.collected)].report;
    // A task that was given back would be given back again, until something else has ended.
    may_stage_ = report.outcome != Outcome::kWithdrawn;
    if (!may_stage_) {
      core.staged = nullptr;
      core.may_withdraw = false;
      return true;
    }
    if (swimlane_) swimlane_->note_block(index, assignment, report);
    Task* ready = complete(desk_, *assignment.task, report.outcome, [](Task&) { return false; });
    if (ready != nullptr && desk_.next != nullptr) enqueue(desk_, {&desk_.next, 1});
    if (ready != nullptr) desk_.next = ready;
    note_doorbells();
    return true;
  }

  /// A gate that opens while staged can no longer be withdrawn, so its task is sure to run.
  void note_doorbells() {
    for (Core& core : cores_) {
      if (core.staged == nullptr || !core.staged->gate.read().open()) continue;
      core.may_withdraw = !std::exchange(core.staged, nullptr)->gate.read().staged();
    }
  }

  bool admit() {
    const TaskRing::Claim claim = ring_.claim(1);
    if (claim.count == 0) return false;
    if (Task* task = ring_.admit(claim.first)) enqueue(desk_, {&task, 1});
    return true;
  }

  /// An idle core or, if that leaves a ready task for each of the others, a busy one. Else -1.
  int core_for_ready_task() const {
    const std::size_t ready = backlog();
    int choice = -1;
    for (int core = 0; ready > 0 && core < std::ssize(cores_); ++core) {
      if (cores_[core].load() == 0) return core;
      if (ready >= cores_.size() && cores_[core].load() == 1 && !cores_[core].may_withdraw) {
        choice = core;
      }
    }
    return choice;
  }

  /// Stages a consumer of a running task: behind that task if there is room, else on an idle core.
  bool stage() {
    const auto idle = std::ranges::find(cores_, 0U, &Core::load);
    const auto is_running = [this](const Task& producer) {
      return std::ranges::find(cores_, &producer, &Core::running) != cores_.end();
    };
    for (auto core = cores_.begin(); core != cores_.end(); ++core) {
      const auto target = core->load() == 1 ? core : idle;
      const Task* producer = target != cores_.end() ? core->running() : nullptr;
      if (producer == nullptr) continue;
      const TaskTable& table = *producer->table;
      Link link = Status{producer->status.load(std::memory_order_relaxed)}.consumers();
      for (int tries = 0; link != Link::kNone && tries < tuning::kConsumersToTry; ++tries) {
        const Edge& edge = table.edge(link);
        Task& consumer = table.tasks[edge.consumer];
        const bool posted = std::ranges::find(cores_, &consumer, &Core::staged) != cores_.end();
        if (!posted && can_gate(consumer, is_running) && consumer.gate.try_stage()) {
          post(static_cast<int>(target - cores_.begin()), consumer, true);
          return true;
        }
        link = edge.next;
      }
    }
    return false;
  }

  void post(int index, Task& task, bool gated) {
    Core& core = cores_[index];
    const std::uint32_t slot = Core::slot(++core.posted);
    core.assignments[slot] = {&task, claim_block(desk_, task), gated, stamp()};
    core.staged = gated ? &task : nullptr;
    core.may_withdraw = gated;
    core.payloads[slot].write(task, core.assignments[slot].block, gated, fill_);
    core.payloads[slot].sequence.store(core.posted);
    parking_.rouse(kFirstWorker + index);
  }

  std::vector<Core> cores_;
  const bool crowded_;
  // Written by the dispatcher.
  Desk desk_;
  bool may_stage_ = true;
  alignas(kCacheLine) std::atomic<bool> work_is_waiting_{false};  // A hint to gated workers.
};

}  // namespace

std::unique_ptr<Scheduler> make_dedicated_dispatch(const RuntimeOptions& options, int cores) {
  return std::make_unique<DedicatedDispatch>(options, cores);
}

}  // namespace tw::runtime
