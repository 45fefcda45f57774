#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/cpu/task.h"

/// Ready tasks that wait for a core. Sizes are written and read with seq_cst, so that a thread
/// about to sleep either sees a new task or is seen by the thread that queued it.
namespace tw::runtime {

/// A bounded first-in, first-out queue. Its owner pushes, and any thread may take. It has no lock
/// for a thread to be preempted with.
class ReadyQueue {
 public:
  static constexpr std::size_t kCapacity = 256;

  std::size_t size() const {
    const std::uint64_t head = head_.load();
    return tail_.load() - head;
  }

  /// Returns the tasks that did not fit.
  std::span<Task* const> push(std::span<Task* const> tasks) {
    const std::uint64_t tail = tail_.load(std::memory_order_relaxed);
    // acquire: takers have finished reading the slots before the head.
    const std::size_t room = kCapacity - (tail - head_.load(std::memory_order_acquire));
    const std::size_t count = std::min(room, tasks.size());
    for (std::size_t i = 0; i < count; ++i)
      slot(tail + i).store(tasks[i], std::memory_order_relaxed);
    tail_.store(tail + count);  // Publishes the slots, and the tasks' inputs.
    return tasks.subspan(count);
  }

  /// For the owner. Null if the queue is empty.
  Task* pop() {
    std::uint64_t head = head_.load(std::memory_order_relaxed);
    while (head != tail_.load(std::memory_order_relaxed)) {
      if (head_.compare_exchange_weak(head, head + 1, std::memory_order_relaxed)) {
        return slot(head).load(std::memory_order_relaxed);
      }
    }
    return nullptr;
  }

  /// Moves half of the tasks, rounded up, into `into`, or as many as fit. Returns how many.
  std::size_t take(std::span<Task*> into) {
    std::uint64_t head = head_.load(std::memory_order_acquire);
    for (;;) {
      const std::uint64_t size = tail_.load(std::memory_order_acquire) - head;
      const std::size_t count = std::min<std::size_t>(into.size(), (size + 1) / 2);
      if (count == 0) return 0;
      for (std::size_t i = 0; i < count; ++i)
        into[i] = slot(head + i).load(std::memory_order_relaxed);
      // The owner reuses a slot only once the head has passed it, and then this fails.
      if (head_.compare_exchange_weak(head, head + count, std::memory_order_acq_rel)) return count;
    }
  }

 private:
  std::atomic<Task*>& slot(std::uint64_t place) { return slots_[place % kCapacity]; }

  alignas(kCacheLine) std::atomic<std::uint64_t> head_{0};  // Takers.
  std::atomic<std::uint64_t> tail_{0};                      // The owner.
  std::array<std::atomic<Task*>, kCapacity> slots_{};       // The owner.
};

/// A graph's first tasks, and those that overflow a ReadyQueue. Cores take them in batches.
class SharedPile {
 public:
  std::size_t size() const { return size_.load(); }

  void reserve(std::size_t tasks) {
    const std::lock_guard lock(mutex_);
    tasks_.reserve(tasks);
  }

  /// The first of `tasks` will be the first taken.
  void push(std::span<Task* const> tasks) {
    const std::lock_guard lock(mutex_);
    tasks_.insert(tasks_.end(), tasks.rbegin(), tasks.rend());
    size_.store(tasks_.size());
  }

  /// Moves one of `shares` equal parts into `into`, or as many as fit. Returns how many.
  std::size_t take(std::span<Task*> into, std::size_t shares) {
    if (size() == 0) return 0;
    const std::lock_guard lock(mutex_);
    const std::size_t count = std::min(into.size(), (tasks_.size() + shares - 1) / shares);
    std::copy_n(tasks_.rbegin(), count, into.begin());
    tasks_.resize(tasks_.size() - count);
    size_.store(tasks_.size());
    return count;
  }

 private:
  alignas(kCacheLine) std::atomic<std::size_t> size_{0};  // Whoever holds the mutex.
  std::mutex mutex_;
  std::vector<Task*> tasks_;
};

}  // namespace tw::runtime
