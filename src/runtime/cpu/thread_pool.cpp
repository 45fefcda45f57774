#include "runtime/cpu/thread_pool.h"

#include <algorithm>
#include <string>
#include <system_error>

#include "runtime/cpu/tuning.h"

namespace tw::runtime {

/// Measures a spell of polling. It reads the clock rarely, and not at all in a short spell.
class ThreadPool::Patience {
 public:
  void reset() { turns_ = 0; }

  /// Takes one turn, and returns the length of the spell as last measured.
  Nanoseconds poll() {
    relax();
    if (++turns_ < kTurnsPerReading) return 0;
    if (turns_ % kTurnsPerReading == 0) last_ = now();
    if (turns_ == kTurnsPerReading) first_ = last_;
    return last_ - first_;
  }

  /// For a thread that has yielded, and may have been away for long.
  void read_clock_next() { turns_ |= kTurnsPerReading - 1; }

 private:
  static constexpr unsigned kTurnsPerReading = 32;
  unsigned turns_ = 0;
  Nanoseconds first_ = 0;
  Nanoseconds last_ = 0;
};

ThreadPool::ThreadPool(Scheduler& scheduler) : scheduler_(scheduler) {
  threads_.reserve(scheduler.threads());
  try {
    for (int thread = 1; thread < scheduler.threads(); ++thread) {
      threads_.emplace_back([this, thread] { serve(thread); });
    }
  } catch (const std::system_error& error) {
    stop();
    throw RuntimeError("cannot start thread " + std::to_string(threads_.size() + 1) + ": " +
                       error.what() + "; lower RuntimeOptions::workers");
  }
}

void ThreadPool::stop() {
  stopping_.store(true);
  for (int thread = 1; thread < scheduler_.threads(); ++thread) scheduler_.parking().rouse(thread);
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::work_until(Goal goal) {
  constexpr int kCaller = Scheduler::kCaller;
  // A caller that runs no tasks should leave its core to the threads that do.
  const bool polls = scheduler_.has_role(kCaller);
  Patience patience;
  while (!scheduler_.reached(goal) || !scheduler_.try_hand_on(kCaller)) {
    if (polls && !is_out_of_patience(kCaller, scheduler_.step_while_busy(kCaller, goal), patience))
      continue;
    scheduler_.prepare_to_await(goal);
    scheduler_.parking().block(kCaller);
  }
  scheduler_.end_search(kCaller);
}

void ThreadPool::serve(int thread) {
  owner_of_this_thread = this;
  Parking& parking = scheduler_.parking();
  Patience patience;
  int tiny_runs_to_bear = 0;
  if (parking.is_reserve(thread)) stand_back(thread);
  while (!stopping_.load(std::memory_order_relaxed)) {
    const Step step = scheduler_.step_while_busy(thread, nullptr);
    if (step == Step::kTooFine && tiny_runs_to_bear-- == 0) {
      tiny_runs_to_bear = stand_back(thread) ? 0 : tuning::kRunsAfterStandingBack;
    }
    if (!is_out_of_patience(thread, step, patience)) continue;
    scheduler_.prepare_to_sleep(thread);
    if (stopping_.load()) parking.rouse(thread);
    parking.block(thread);
    if (parking.is_reserve(thread) && !stopping_.load()) stand_back(thread);
  }
}

inline bool ThreadPool::is_out_of_patience(int thread, Step step, Patience& patience) {
  if (step == Step::kWorked || step == Step::kTooFine) {
    patience.reset();
    return false;
  }
  const Nanoseconds waited = patience.poll();
  if (waited < tuning::kPollingTimeWhenCrowded) return false;
  if (waited < tuning::kPollingTime && scheduler_.has_own_core(thread)) return false;
  if (step == Step::kGated) {
    scheduler_.withdraw(thread);
    return false;
  }
  if (waited < tuning::kPollingTime) {
    std::this_thread::yield();
    patience.read_clock_next();
    return false;
  }
  patience.reset();
  return true;
}

/// Leaves tiny tasks to the other threads for as long as they get through them briskly. Returns
/// whether they did so for a while.
bool ThreadPool::stand_back(int thread) {
  if (!scheduler_.try_hand_on(thread)) return true;
  scheduler_.parking().begin_search(thread);  // So that nobody is woken in this thread's place.
  const tuning::Restraint& restraint = scheduler_.restraint(thread);
  std::uint64_t progress = scheduler_.progress();
  Nanoseconds start = now();
  for (int windows = 1;; windows = std::min(2 * windows, tuning::kMostWindows)) {
    const Nanoseconds span = windows * restraint.window;
    if (!scheduler_.has_own_core(thread))
      std::this_thread::sleep_for(std::chrono::nanoseconds(span));
    Nanoseconds end = now();
    for (; end - start < span; end = now()) {
      for (int turn = 0; turn < 16; ++turn) relax();
    }
    const std::uint64_t before = std::exchange(progress, scheduler_.progress());
    const auto tasks = static_cast<Nanoseconds>(progress - before);
    if (tasks * restraint.brisk_pace < end - std::exchange(start, end)) return windows > 1;
  }
}

}  // namespace tw::runtime
