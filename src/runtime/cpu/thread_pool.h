#pragma once

#include <atomic>
#include <thread>
#include <vector>

#include "runtime/cpu/contention.h"
#include "runtime/cpu/scheduler.h"

namespace tw::runtime {

/// Takes a scheduler's steps on real threads, and decides when they poll, yield and sleep.
class ThreadPool {
 public:
  /// Starts every thread but the caller's.
  explicit ThreadPool(Scheduler& scheduler);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  /// No task may be in flight.
  ~ThreadPool() { stop(); }

  /// The caller works, or sleeps, until `goal` is reached.
  void work_until(Goal goal);

  bool owns_this_thread() const { return owner_of_this_thread == this; }

 private:
  class Patience;

  void serve(int thread);
  /// Waits a moment after a step that found nothing. True if it is time to sleep.
  bool is_out_of_patience(int thread, Step step, Patience& patience);
  bool stand_back(int thread);
  void watch_for_contention(int thread, ContentionGauge& gauge);
  void rest(int thread, ContentionGauge& gauge);
  void doze(int thread, Nanoseconds span);
  /// Returns the time that the thread had its core, less the time that it was preempted.
  Nanoseconds work_one_burst(int thread);
  void note_callers_core();
  void leave_callers_core() const;
  ContentionGauge::Reading take_reading();
  void stop();

  static inline thread_local const ThreadPool* owner_of_this_thread = nullptr;

  Scheduler& scheduler_;
  std::atomic<bool> stopping_{false};  // The caller.
  std::atomic<int> callers_core_{-1};  // The caller. Only a hint, so it is relaxed.
  std::vector<std::thread> threads_;
};

}  // namespace tw::runtime
