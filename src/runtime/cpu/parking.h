#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <utility>
#include <vector>

#include "runtime/cpu/machine.h"

namespace tw::runtime {

/// Puts threads to sleep and wakes them, without losing a wake-up.
///
/// One side publishes something, then calls `offer_work` or `rouse`. The other calls `enlist`, then
/// looks once more for a reason to run, and only then calls `block`. All these steps are seq_cst,
/// so one side sees the other. While some thread searches for work, nobody is woken for it; in
/// return a searcher that stops must look again, and offer what is left.
/// tests/runtime/models/parking.pml checks this.
///
/// Threads beyond the number of cores are reserves. They follow the same protocol among themselves,
/// so that a reserve which holds back cannot keep a regular thread asleep.
class Parking {
 public:
  Parking(int threads, int regulars);

  bool is_reserve(int thread) const { return thread >= regulars_; }

  void begin_search(int thread) {
    if (!std::exchange(seats_[thread].searching, true)) ++rank_of(thread).searching;
  }
  /// Returns whether the thread was searching.
  bool end_search(int thread) {
    if (!seats_[thread].searching) return false;
    seats_[thread].searching = false;
    --rank_of(thread).searching;
    return true;
  }

  /// Wakes a thread for work that any can do, unless one is searching.
  void offer_work() {
    for (Rank& rank : ranks_) {
      if (rank.sleeping.load() != 0 && rank.searching.load() == 0) wake_any(rank);
    }
  }
  /// Wakes one particular thread.
  void rouse(int thread) {
    if (is_asleep(thread)) wake(thread);
  }

  /// From here on the thread counts as asleep, and not as searching.
  void enlist(int thread);
  struct WakeUp {
    Nanoseconds time = 0;
    int wakers_core = -1;
  };
  /// Returns once the thread has been woken, which makes it a searcher.
  WakeUp block(int thread);
  /// How often regular threads have gone to sleep.
  std::uint64_t sleeps() const { return sleeps_.load(std::memory_order_relaxed); }
  bool has_sleepers() const { return sleeping_.load() != 0; }
  bool is_asleep(int thread) const { return seats_[thread].asleep.load(); }

 private:
  struct Seat {
    alignas(kCacheLine) std::atomic<bool> asleep{false};  // Whoever holds the mutex.
    WakeUp wake_up;                                       // The same.
    std::condition_variable woken;
    alignas(kCacheLine) bool searching = false;  // Its thread; while that is asleep, its waker.
  };

  struct Rank {
    alignas(kCacheLine) std::atomic<int> sleeping{0};   // Whoever holds the mutex.
    std::vector<int> sleepers;                          // The same. The last is woken first.
    alignas(kCacheLine) std::atomic<int> searching{0};  // Any thread.
  };

  Rank& rank_of(int thread) { return ranks_[is_reserve(thread) ? 1 : 0]; }
  void wake_any(Rank& rank);
  void wake(int thread);
  void wake(int thread, std::unique_lock<std::mutex>& lock);

  std::vector<Seat> seats_;
  int regulars_;
  std::atomic<int> sleeping_{0};  // In both ranks. Whoever holds the mutex.
  std::array<Rank, 2> ranks_;
  std::mutex mutex_;
  std::atomic<std::uint64_t> sleeps_{0};  // Whoever holds the mutex.
};

}  // namespace tw::runtime
