#pragma once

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
class Parking {
 public:
  explicit Parking(int threads) : seats_(threads) { sleepers_.reserve(threads); }

  void begin_search(int thread) {
    if (!std::exchange(seats_[thread].searching, true)) ++searching_;
  }
  /// Returns whether the thread was searching.
  bool end_search(int thread) {
    if (!seats_[thread].searching) return false;
    seats_[thread].searching = false;
    --searching_;
    return true;
  }

  /// Wakes a thread for work that any can do, unless one is searching.
  void offer_work() {
    if (has_sleepers() && searching_.load() == 0) wake_any();
  }
  /// Wakes one particular thread.
  void rouse(int thread) {
    if (is_asleep(thread)) wake(thread);
  }

  /// From here on the thread counts as asleep, and not as searching.
  void enlist(int thread);
  /// Returns once the thread has been woken, which makes it a searcher.
  void block(int thread);
  bool has_sleepers() const { return sleeping_.load() != 0; }
  bool is_asleep(int thread) const { return seats_[thread].asleep.load(); }

 private:
  struct Seat {
    alignas(kCacheLine) std::atomic<bool> asleep{false};  // Whoever holds the mutex.
    std::condition_variable woken;
    alignas(kCacheLine) bool searching = false;  // Its thread; while that is asleep, its waker.
  };

  void wake_any();
  void wake(int thread);
  void wake(int thread, std::unique_lock<std::mutex>& lock);

  std::vector<Seat> seats_;
  std::atomic<int> sleeping_{0};                       // Whoever holds the mutex.
  alignas(kCacheLine) std::atomic<int> searching_{0};  // Any thread.
  alignas(kCacheLine) std::mutex mutex_;
  std::vector<int> sleepers_;  // The last has the warmest cache, and is woken first.
};

}  // namespace tw::runtime
