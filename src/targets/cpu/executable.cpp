#include "targets/cpu/executable.h"

namespace tw::cpu {
namespace {

constexpr auto kPollInterval = std::chrono::milliseconds(10);

}  // namespace

struct Executable::Kernel {
  Executable* executable;
  std::size_t task;

  void operator()() const {
    // The runtime cancels only the consumers of a task that throws, and other rows would go on.
    if (executable->failed_.load(std::memory_order_relaxed)) return;
    try {
      executable->poll_if_due();
      executable->program_.run_task(task);
    } catch (...) {
      executable->failed_.store(true, std::memory_order_relaxed);
      throw;
    }
  }

  /// Fetches the task's first weights while its worker waits for the producers.
  bool prefetch(PrefetchStep step) const noexcept {
    constexpr std::int64_t kAtOnce = 256;
    constexpr std::int64_t kMostBytes = 64 << 10;  // Of each stream. More may not stay in L2.
    const Packed::Streams& weights = executable->program_.first_weights(task);
    const std::int64_t end = (step.index + 1) * kAtOnce;
    fetch(weights, end - kAtOnce, end);
    return end < std::min(weights.length, kMostBytes);
  }
};

Executable::Executable(BoundProgram program, const tiled::Schedule& schedule, Runtime& runtime)
    : program_(std::move(program)),
      graph_(runtime.record([&] { submit_all(schedule, runtime); })) {}

void Executable::submit_all(const tiled::Schedule& schedule, Runtime& runtime) {
  const tiled::Program& program = program_.program();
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
    const tiled::Operator& op = program.operators[program.tasks[*step.task].op];
    name.assign(kernel_name(op.whole.work));
    if (const DType type = program_.arithmetic_of(op).value_or(DType::kF32); type != DType::kF32)
      name.append("_").append(name_of(type));
    name.append(" ").append(op.origin.name);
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

NamedTensors Executable::run(Runtime& runtime, Workspace& workspace, std::span<const Tensor> inputs,
                             const Poll& poll) {
  NamedTensors results = program_.begin_run(workspace, inputs);
  failed_.store(false, std::memory_order_relaxed);
  poll_ = poll ? &poll : nullptr;
  caller_ = std::this_thread::get_id();
  next_poll_ = Clock::now() + kPollInterval;
  runtime.run(graph_);
  return results;
}

}  // namespace tw::cpu
