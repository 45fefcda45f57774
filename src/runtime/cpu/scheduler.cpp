#include "runtime/cpu/scheduler-inl.h"

namespace tw::runtime {

std::unique_ptr<Scheduler> Scheduler::create(const RuntimeOptions& options, int cores) {
  return options.dispatcher == Dispatcher::kDedicated ? make_dedicated_dispatch(options, cores)
                                                      : make_worker_dispatch(options, cores);
}

Scheduler::Scheduler(const RuntimeOptions& options, int threads, int regulars)
    : fill_(options.fill),
      gating_(options.gating),
      threads_(threads),
      swimlane_(options.swimlane ? std::make_unique<SwimlaneLog>(options.workers) : nullptr),
      ring_(options.task_slots),
      stocked_(threads),
      parking_(threads, regulars) {
  reserve(options.task_slots);
}

void Scheduler::prepare_to_sleep(int thread) {
  parking_.enlist(thread);
  if (has_work(thread)) parking_.rouse(thread);
}

void Scheduler::prepare_to_await(Goal goal) {
  awaited_.store(goal);
  prepare_to_sleep(kCaller);
  if (reached(goal)) parking_.rouse(kCaller);
}

void Scheduler::start_replay(std::span<Task* const> roots, std::size_t sinks) {
  sinks_left_.store(sinks, std::memory_order_relaxed);
  pile_.push(roots);  // Publishes the armed records.
  announce();
}

void Scheduler::enqueue(Desk& desk, std::span<Task* const> tasks) {
  stocked_.set(desk.thread);
  const std::span<Task* const> overflow = desk.queue.push(tasks);
  if (!overflow.empty()) pile_.push(overflow);
  announce();
}

Task* Scheduler::keep_first(Desk& desk, std::span<Task* const> batch) {
  if (batch.size() > 1) enqueue(desk, batch.subspan(1));
  return batch.empty() ? nullptr : batch[0];
}

Task* Scheduler::take_from_pile(Desk& desk) {
  std::array<Task*, kBatch> batch;
  return keep_first(desk, {batch.data(), pile_.take(batch, threads_)});
}

void Scheduler::keep_exception(const Task& task) {
  const std::lock_guard lock(exception_mutex_);
  if (exception_ && thrower_ <= task.number) return;
  exception_ = std::current_exception();
  thrower_ = task.number;
}

std::exception_ptr Scheduler::take_exception() { return std::exchange(exception_, nullptr); }

}  // namespace tw::runtime
