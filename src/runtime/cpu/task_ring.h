#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "runtime/cpu/task.h"

namespace tw::runtime {

/// Streamed tasks, from submission until their records are reused.
///
///   oldest() ... admitted ... next_to_admit_ ... published ... next()
///
/// The orchestrator only writes records. Dispatchers admit them later and in order, when they are
/// short of work, so a task whose producers have ended by then is never linked to them.
class TaskRing {
 public:
  explicit TaskRing(std::size_t slots);

  // For the orchestrator.

  std::uint64_t oldest() const { return oldest_; }
  std::uint64_t next() const { return next_.load(std::memory_order_relaxed); }
  const Task& task(std::uint64_t number) const { return table_.task(number); }
  void set_swimlane_shift(std::uint64_t shift) { table_.swimlane_shift = shift; }

  /// Always true of an empty ring.
  bool has_room(std::size_t words, std::size_t producers) const {
    return next() - oldest_ < slots_ && word_space_.has_room(words) &&
           edge_space_.has_room(std::min(producers, slots_));
  }
  /// Producers that have retired are skipped.
  void publish(const TaskRequest& request, std::span<const TaskId> producers, bool cancelled);
  /// The tasks before `number` must have ended.
  void retire_before(std::uint64_t number);

  // For dispatchers.

  /// seq_cst: pairs with `publish`, so that a thread about to sleep either sees the task or is
  /// woken.
  bool has_unadmitted() const { return is_published(next_to_admit_.load()); }
  struct Claim {
    std::uint64_t first;
    std::size_t count;
  };
  /// Takes the next published tasks, `most` of them or else one or none. Each must be admitted.
  Claim claim(std::size_t most);
  /// Links a task to its running producers. If there are none, returns it to be dispatched.
  Task* admit(std::uint64_t number);
  /// Starts to fetch all that `admit` will touch, so that the misses overlap.
  void prefetch(Claim claim) const;

 private:
  /// Hands out runs of an array in order, and takes them back in order. A run does not wrap around:
  /// the array has room past `capacity` for the one that would.
  struct Space {
    std::uint64_t capacity;  // A power of two, and at least the longest run.
    std::uint64_t head = 0;
    std::uint64_t tail = 0;

    bool has_room(std::size_t count) const { return head + count - tail <= capacity; }
    std::size_t take(std::size_t count) {
      return std::exchange(head, head + count) & (capacity - 1);
    }
  };
  struct Heads {
    std::uint64_t words;
    std::uint64_t edges;
  };

  bool is_published(std::uint64_t number) const {
    return Status{table_.task(number).status.load()}.holds(number);
  }
  bool link(Edge& edge, Task& consumer) const;

  /// Fetches a line that will soon be written back from the core that last used it.
  template <class T>
  static void prefetch_ahead(const std::vector<T>& ring, std::size_t place, std::size_t size) {
    constexpr std::size_t kBytesAhead = 8 * kCacheLine;
    prefetch_for_write(&ring[(place + kBytesAhead / sizeof(T)) & (size - 1)]);
  }

  std::vector<Task> tasks_;
  std::vector<Edge> edges_;
  std::vector<Word> words_;
  TaskTable table_;

  alignas(kCacheLine) std::atomic<std::uint64_t> next_to_admit_{0};  // Dispatchers.

  // The orchestrator's. Others read next_ only to judge its pace.
  alignas(kCacheLine) std::atomic<std::uint64_t> next_{0};
  std::uint64_t oldest_ = 0;
  std::size_t slots_;
  Space word_space_;
  Space edge_space_;
  std::vector<Heads> heads_after_;  // By slot.
};

inline void TaskRing::publish(const TaskRequest& request, std::span<const TaskId> producers,
                              bool cancelled) {
  const std::uint64_t number = next();
  const auto slot = static_cast<std::uint32_t>(number & table_.mask);
  Task& task = tasks_[slot];

  const std::size_t first_word = word_space_.take(request.kernel->words);
  copy_fresh_words(request.args, request.kernel->words, &words_[first_word]);

  const std::size_t first_edge = edge_space_.take(std::min(producers.size(), slots_));
  std::uint32_t count = 0;
  for (const TaskId id : producers) {
    const auto producer = static_cast<std::uint64_t>(id);
    if (producer < oldest_) continue;
    edges_[first_edge + count++] = {static_cast<std::uint32_t>(producer), slot, Link::kNone};
  }
  heads_after_[slot] = {word_space_.head, edge_space_.head};

  task.producer_count = count;
  task.first_edge = static_cast<std::uint32_t>(first_edge);
  task.blocks = static_cast<std::uint32_t>(request.blocks);
  task.kernel = request.kernel;
  task.args = &words_[first_word];
  task.number = number;
  task.arm(count + 1);  // Admission is one more arrival, which keeps the gate shut while it links.
  if (cancelled) task.gate.cancel();
  next_.store(number + 1, std::memory_order_relaxed);
  // Publishes the record. seq_cst: it also comes before the caller's look for sleepers.
  task.status.store(Status::fresh(number).bits);

  prefetch_ahead(tasks_, slot, table_.mask + 1);
  prefetch_ahead(words_, first_word, word_space_.capacity);
  prefetch_ahead(edges_, first_edge, edge_space_.capacity);
}

inline TaskRing::Claim TaskRing::claim(std::size_t most) {
  std::uint64_t first = next_to_admit_.load(std::memory_order_relaxed);
  for (;;) {
    const std::size_t count = most > 1 && is_published(first + most - 1) ? most
                              : is_published(first)                      ? 1
                                                                         : 0;
    if (count == 0 || next_to_admit_.compare_exchange_weak(first, first + count))
      return {first, count};
  }
}

[[gnu::always_inline]] inline Task* TaskRing::admit(std::uint64_t number) {
  Task& task = table_.task(number);
  std::uint32_t arrivals = 1;
  for (Edge& edge : table_.edges_into(task)) arrivals += link(edge, task) ? 0 : 1;
  return task.gate.arrive_quickly(arrivals) == Arrival::kReady ? &task : nullptr;
}

/// False if the producer has ended.
inline bool TaskRing::link(Edge& edge, Task& consumer) const {
  std::atomic<std::uint64_t>& word = table_.task(edge.producer).status;
  // acquire: a producer that has ended shows its output.
  Status status{word.load(std::memory_order_acquire)};
  while (status.holds(edge.producer) && !status.ended()) {
    edge.next = status.consumers();
    // release: publishes the edge, and the consumer's record, to whoever ends the producer.
    if (word.compare_exchange_weak(status.bits, status.with_consumers(table_.link_to(edge)).bits,
                                   std::memory_order_acq_rel, std::memory_order_acquire)) {
      return true;
    }
  }
  // A failed task keeps its record until all that were submitted with it have ended.
  if (status.holds(edge.producer) && status.failed()) consumer.gate.cancel();
  return false;
}

}  // namespace tw::runtime
