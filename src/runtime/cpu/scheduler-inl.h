#pragma once

// The parts of Scheduler that run once per task, inline for its two subclasses.

#include <array>
#include <utility>

#include "runtime/cpu/scheduler.h"

namespace tw::runtime {

/// Tasks moved between queues at a time.
inline constexpr std::size_t kBatch = 64;

inline Task* Scheduler::take_ready(Desk& desk) {
  if (desk.next != nullptr) return std::exchange(desk.next, nullptr);
  if (Task* task = desk.queue.pop()) return task;
  return pile_.size() != 0 ? take_from_pile(desk) : nullptr;
}

inline std::uint32_t Scheduler::claim_block(Desk& desk, Task& task) {
  if (task.blocks == 1) [[likely]]
    return 0;
  const std::uint32_t block = task.next_block++;
  if (block + 1 < task.blocks) enqueue(desk, std::array{&task});
  return block;
}

/// Returns its consumers.
inline Link Scheduler::end_task(Desk& desk, Task& task, bool failed) {
  if (task.table->replayed) {
    const Link consumers = Status{task.status.load(std::memory_order_relaxed)}.consumers();
    if (consumers == Link::kNone) ++desk.unreported_sinks;
    return consumers;
  }
  if (task.kernel->destroy != nullptr) task.kernel->destroy(task.args);
  // Publishes the output, closes the list of consumers, and gives up the record. seq_cst: it also
  // comes before the look at what the caller awaits.
  const Status last{task.status.fetch_add(Status::kEnded + (failed ? Status::kFailed : 0))};
  if (awaited_.load() == &task) parking_.rouse(kCaller);
  return last.consumers();
}

template <class TryStage>
[[gnu::always_inline]] inline Task* Scheduler::complete(Desk& desk, Task& task, Outcome outcome,
                                                        TryStage try_stage) {
  bool failed = outcome != Outcome::kDone;
  if (task.blocks > 1) [[unlikely]] {
    if (failed) task.gate.cancel();
    // acq_rel: publishes this block's output and failure, and shows the last block all the others'.
    if (task.blocks_left.fetch_sub(1, std::memory_order_acq_rel) != 1) return nullptr;
    failed = task.gate.read().cancelled();
  }
  const TaskTable& table = *task.table;
  const Link first = end_task(desk, task, failed);
  if (first == Link::kNone) return nullptr;
  const Edge& edge = table.edge(first);
  if (edge.next != Link::kNone || failed)
    return release_several(desk, table, &edge, failed, try_stage);

  // An only consumer is not worth staging: its last producer can just go on with it.
  Task& consumer = table.tasks[edge.consumer];
  prefetch_for_write(&consumer);
  return consumer.gate.arrive_quickly() == Arrival::kReady ? &consumer : nullptr;
}

template <class TryStage>
Task* Scheduler::release_several(Desk& desk, const TaskTable& table, const Edge* edge, bool failed,
                                 TryStage try_stage) {
  // An edge, and even the table, may be gone once its consumer has been arrived at. Reading one
  // edge ahead also lets the misses on two gates overlap.
  const bool newest_first = !table.replayed;
  std::array<Task*, kBatch> ready;
  std::size_t count = 0;
  prefetch_for_write(&table.tasks[edge->consumer]);
  do {
    Task& consumer = table.tasks[edge->consumer];
    edge = edge->next != Link::kNone ? &table.edge(edge->next) : nullptr;
    if (failed) [[unlikely]]
      consumer.gate.cancel();
    if (edge != nullptr) {
      prefetch_for_write(&table.tasks[edge->consumer]);
    } else if (count == 0 && try_stage(consumer)) {
      break;
    }
    if (consumer.gate.arrive_quickly() != Arrival::kReady) continue;
    if (count == ready.size()) enqueue(desk, {ready.data(), std::exchange(count, 0)});
    ready[count++] = &consumer;
  } while (edge != nullptr);

  if (count <= 1) return count == 1 ? ready[0] : nullptr;
  if (newest_first) std::reverse(ready.begin(), ready.begin() + count);
  return keep_first(desk, {ready.data(), count});
}

inline void Scheduler::report_sinks(Desk& desk) {
  if (desk.unreported_sinks == 0) return;
  const std::size_t sinks = std::exchange(desk.unreported_sinks, 0);
  // Publishes their output. Every other task of the graph comes before some sink.
  if (sinks_left_.fetch_sub(sinks) == sinks) parking_.rouse(kCaller);
}

template <class IsRunning>
bool Scheduler::can_gate(const Task& task, IsRunning is_running) {
  if (task.blocks > 1 || task.producer_count > tuning::kMostProducersToGate) return false;
  const TaskTable& table = *task.table;
  return std::ranges::all_of(table.edges_into(task), [&](const Edge& edge) {
    const Task& producer = table.task(edge.producer);
    const Status status{producer.status.load(std::memory_order_relaxed)};
    return !status.holds(edge.producer) || status.ended() || is_running(producer);
  });
}

inline bool Scheduler::poll_gate(Payload& payload) const {
  if (!payload.is_gated(fill_)) return true;
  const GateWord gate = payload.source->gate.read();
  if (gate.cancelled()) payload.kernel = nullptr;
  if (!gate.open()) payload.prefetch();
  return gate.open();
}

inline Outcome Scheduler::execute(detail::Invoke kernel, const Word* args, Block block,
                                  Task* const& task) {
  if (kernel == nullptr) [[unlikely]]
    return Outcome::kCancelled;
  try {
    kernel(args, block);
    return Outcome::kDone;
  } catch (...) {
    keep_exception(*task);
    return Outcome::kThrew;
  }
}

}  // namespace tw::runtime
