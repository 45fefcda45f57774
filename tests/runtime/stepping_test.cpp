// Drives the real scheduler from one thread, in an order that a seed decides.

#include "checks.h"
#include "runtime/cpu/orchestrator.h"

namespace tw::test {
namespace {

using runtime::Scheduler;
using runtime::Step;

/// A runtime whose threads are only numbers. They also go to sleep, so a lost wake-up shows.
class SteppedRuntime {
 public:
  SteppedRuntime(const RuntimeOptions& options, std::uint64_t seed)
      : rng_(seed),
        scheduler_(Scheduler::create(options, 1 + static_cast<int>(seed % 5))),
        orchestrator_(*scheduler_, options.temporary_bytes,
                      [this](runtime::Goal goal) { await(goal); }),
        in_step_(scheduler_->threads()) {}

  template <class Kernel, class... Args>
  TaskId submit(std::string_view name, const Kernel& kernel, Args... args) {
    let_others_run();
    const auto submit = [this](const auto& request) { return orchestrator_.submit(request); };
    return detail::Call<Kernel, Args...>::pack(submit, name, kernel, args...);
  }
  template <class Use>
  void with_temporary(std::size_t cells, const Use& use) {
    using Cell = RandomProgram::Cell;
    const auto lease = orchestrator_.open_scope();
    use({reinterpret_cast<Cell*>(orchestrator_.allocate(lease, cells, sizeof(Cell))), cells});
    orchestrator_.close_scope(*lease);
  }
  void wait() { orchestrator_.wait(); }
  std::unique_ptr<runtime::Recording> record(const std::function<void()>& submits) {
    orchestrator_.begin_recording();
    submits();
    auto graph = orchestrator_.end_recording();
    graph->seal();
    return graph;
  }
  void run(const std::unique_ptr<runtime::Recording>& graph) { orchestrator_.run(graph.get()); }
  Swimlane take_swimlane() { return orchestrator_.take_swimlane(); }

  /// Kernels call this too, so that threads take steps while others are inside a task.
  void let_others_run() {
    while (rng_() % 4 != 0) step(static_cast<int>(rng_() % in_step_.size()));
  }

 private:
  static constexpr int kCaller = Scheduler::kCaller;

  void await(runtime::Goal goal) {
    goal_ = goal;
    awaiting_ = true;
    for (int steps = 0;; ++steps) {
      if (!asleep(kCaller) && scheduler_->reached(goal) && scheduler_->try_hand_on(kCaller)) break;
      if (steps == 1'000'000) {
        ADD_FAILURE() << "the runtime is stuck";
        std::abort();
      }
      step(static_cast<int>(rng_() % in_step_.size()));
    }
    scheduler_->end_search(kCaller);
    awaiting_ = false;
  }

  bool asleep(int thread) { return scheduler_->parking().is_asleep(thread); }

  void step(int thread) {
    if (in_step_[thread] || asleep(thread) || (thread == kCaller && !awaiting_)) return;
    in_step_[thread] = true;
    const Step result = scheduler_->step(thread);
    in_step_[thread] = false;
    const bool impatient = rng_() % 4 == 0;
    if (result == Step::kGated && impatient) scheduler_->withdraw(thread);
    if (result == Step::kIdle && impatient) {
      thread == kCaller ? scheduler_->prepare_to_await(goal_)
                        : scheduler_->prepare_to_sleep(thread);
    }
  }

  std::mt19937_64 rng_;
  std::unique_ptr<Scheduler> scheduler_;
  runtime::Orchestrator orchestrator_;
  std::vector<bool> in_step_;
  bool awaiting_ = false;
  runtime::Goal goal_ = nullptr;
};

TEST(Stepping, RandomProgramsEqualSerialExecution) {
  std::map<std::pair<Dispatcher, FillPolicy>, std::size_t> gated;
  for (std::uint64_t seed = 0; seed < 600 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const RuntimeOptions options = random_options(seed);
    SteppedRuntime runtime(options, seed);
    RandomProgram program(seed, 80, seed % 3 == 0);
    program.meanwhile = [&] { runtime.let_others_run(); };
    check_against_serial_order(runtime, program);
    if (!options.swimlane) continue;
    const std::size_t count = check_swimlane(runtime.take_swimlane());
    EXPECT_TRUE(options.gating || count == 0);
    gated[{options.dispatcher, options.fill}] += count;
  }
  // The programs must have reached the gated path of every kind of runtime.
  ASSERT_EQ(gated.size(), 6U);
  for (const auto& kind : gated) EXPECT_GT(kind.second, 50U);
}

TEST(Stepping, ManyWorkersLoseNoTask) {
  for (std::uint64_t seed = 0; seed < 90 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    RuntimeOptions options = random_options(seed);
    options.workers = seed % 3 == 0 ? 70 : 9;  // 70 need a second word of bits for their queues.
    SteppedRuntime runtime(options, seed);
    RandomProgram program(seed, 80, false);
    program.meanwhile = [&] { runtime.let_others_run(); };
    check_against_serial_order(runtime, program);
  }
}

TEST(Stepping, OnlyConsumersOfRunningTasksAreGated) {
  for (std::uint64_t seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SteppedRuntime runtime({.workers = 3, .dispatcher = Dispatcher::kDedicated, .swimlane = true},
                           seed);
    RandomProgram program(seed, 80, false);
    program.meanwhile = [&] { runtime.let_others_run(); };
    program.submit(runtime);
    std::map<TaskId, std::int64_t> received;
    for (const SwimlaneRecord& record : runtime.take_swimlane().records) {
      if (record.block == 0 || record.received < received[record.task])
        received[record.task] = record.received;
      for (const TaskId producer : record.producers) {
        EXPECT_LE(received.at(producer), record.dispatched) << "seed " << seed;
      }
    }
  }
}

}  // namespace
}  // namespace tw::test
