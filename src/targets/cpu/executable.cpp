#include "targets/cpu/executable.h"

#include <future>

#include "support/interrupt.h"

namespace tw::cpu {
namespace {

constexpr auto kPollInterval = std::chrono::milliseconds(10);

/// Ends a task after another has failed, whose exception is then the run's.
struct Abandoned {};

/// Whether the operators that are not cut into short tasks may take longer than a few polls.
bool has_long_tasks(const tiled::Program& program) {
  constexpr std::int64_t kManyElements = 1 << 20;
  constexpr std::int64_t kLayerFactor = 16;  // A product or a window reads each element often.
  std::int64_t elements = 0;
  for (const tiled::Operator& op : program.operators) {
    if (const auto* sort = std::get_if<tiled::Sort>(&op.whole.work)) elements += sort->x.extent(-1);
    if (const auto* scatter = std::get_if<tiled::Scatter>(&op.whole.work))
      elements += scatter->updates.count();
    const auto* interpreted = std::get_if<tiled::Interpret>(&op.whole.work);
    if (interpreted == nullptr) continue;
    std::int64_t most = op.whole.out.count();
    for (const tiled::View& operand : interpreted->operands) most = std::max(most, operand.count());
    // A cache's Overwrite only copies.
    const bool is_layer = role_of(interpreted->op) == graph::Role::kLayer &&
                          !std::holds_alternative<graph::Overwrite>(interpreted->op);
    elements += is_layer ? most * kLayerFactor : most;
  }
  return elements >= kManyElements;
}

std::string name_of_task(const BoundProgram& bound, std::size_t task) {
  const tiled::Operator& op = bound.program().operators[bound.program().tasks[task].op];
  std::string name(kernel_name(op.whole.work));
  if (const DType type = bound.arithmetic_of(op).value_or(DType::kF32); type != DType::kF32)
    name.append("_").append(name_of(type));
  return name.append(" ").append(op.origin.name);
}

}  // namespace

struct Executable::Kernel {
  Executable* executable;
  std::size_t task;

  void operator()() const {
    // The runtime cancels only the consumers of a task that throws, and other rows would go on.
    if (executable->failed_.load(std::memory_order_relaxed)) return;
    try {
      executable->poll_if_due();
      const InterruptScope scope(&executable->check_within_task_);
      executable->program_.run_task(task);
    } catch (const Abandoned&) {
      return;
    } catch (...) {
      executable->failed_.store(true, std::memory_order_relaxed);
      throw;
    }
  }

  /// Fetches the task's first weights while its worker waits for the producers. For an expert
  /// that starts as soon as the router has chosen.
  bool prefetch(PrefetchStep step) const noexcept {
    constexpr std::int64_t kAtOnce = 256;
    constexpr std::int64_t kMostBytes = 64 << 10;  // Of each stream. More may not stay in L2.
    thread_local std::int64_t steps_unrouted = 0;
    const std::optional<Packed::Streams> weights = executable->program_.first_weights(task);
    if (step.index == 0) steps_unrouted = 0;
    if (!weights) {
      ++steps_unrouted;
      return true;
    }
    const std::int64_t end = (step.index + 1 - steps_unrouted) * kAtOnce;
    fetch(*weights, end - kAtOnce, end);
    return end < std::min(weights->length, kMostBytes);
  }
};

Executable::Executable(BoundProgram program, const tiled::Schedule& schedule, Runtime& runtime,
                       bool names_tasks)
    : program_(std::move(program)),
      graph_(runtime.record([&] { submit_all(schedule, runtime, names_tasks); })),
      has_long_tasks_(has_long_tasks(program_.program())),
      check_within_task_([this] {
        if (failed_.load(std::memory_order_relaxed)) throw Abandoned{};
        poll_if_due();
      }) {}

void Executable::submit_all(const tiled::Schedule& schedule, Runtime& runtime, bool names_tasks) {
  std::vector<TaskId> submitted;
  std::vector<TaskId> producers;
  std::string name;
  for (const tiled::Schedule::Step& step : schedule.steps) {
    producers.clear();
    for (const std::size_t producer : step.producers) producers.push_back(submitted[producer]);
    if (!step.task) {
      submitted.push_back(runtime.submit(
          "(join)", [] {}, after(producers)));
      continue;
    }
    if (names_tasks) name = name_of_task(program_, *step.task);
    submitted.push_back(runtime.submit(name, Kernel{this, *step.task}, after(producers)));
  }
}

void Executable::poll_if_due() {
  if (poll_ == nullptr || std::this_thread::get_id() != caller_) return;
  const Clock::time_point now = Clock::now();
  if (now < next_poll_) return;
  next_poll_ = now + kPollInterval;
  (*poll_)();
}

/// While another thread has a long task, a caller that waits in the runtime sleeps and cannot poll.
/// So a new thread takes the caller's place there.
void Executable::run_while_polling(Runtime& runtime) {
  // Its destructor waits for the tasks.
  std::future<void> running = std::async(std::launch::async, [&] { runtime.run(graph_); });
  try {
    while (running.wait_for(kPollInterval) != std::future_status::ready) (*poll_)();
  } catch (...) {
    failed_.store(true, std::memory_order_relaxed);
    throw;
  }
  running.get();
}

NamedTensors Executable::run(Runtime& runtime, Workspace& workspace, std::span<const Tensor> inputs,
                             const Poll& poll) {
  NamedTensors results = program_.begin_run(workspace, inputs);
  failed_.store(false, std::memory_order_relaxed);
  poll_ = poll ? &poll : nullptr;
  caller_ = std::this_thread::get_id();
  next_poll_ = Clock::now() + kPollInterval;
  if (poll && has_long_tasks_ && runtime.workers() > 1) {
    run_while_polling(runtime);
  } else {
    runtime.run(graph_);
  }
  return results;
}

}  // namespace tw::cpu
