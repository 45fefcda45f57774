#include "runtime/cpu/thread_pool.h"

#include <algorithm>
#include <string>
#include <system_error>

#include "runtime/cpu/affinity.h"
#include "runtime/cpu/core_exclusion.h"
#include "runtime/cpu/tuning.h"

namespace tw::runtime {

namespace {
constexpr unsigned kTurnsPerContentionCheck = 256;
}  // namespace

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
      allow_usable_cores(threads_.back().native_handle());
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
  note_callers_core();
  while (!scheduler_.reached(goal) || !scheduler_.try_hand_on(kCaller)) {
    if (polls && !is_out_of_patience(kCaller, scheduler_.step_while_busy(kCaller, goal), patience))
      continue;
    scheduler_.prepare_to_await(goal);
    scheduler_.parking().block(kCaller);
    note_callers_core();
  }
  scheduler_.end_search(kCaller);
}

void ThreadPool::note_callers_core() {
  const int core = current_core();
  if (core != callers_core_.load(std::memory_order_relaxed))
    callers_core_.store(core, std::memory_order_relaxed);
}

/// For when the caller has moved while this thread slept.
void ThreadPool::leave_callers_core() const {
  const int core = callers_core_.load(std::memory_order_relaxed);
  const CoreExclusion move(core == current_core() ? core : -1);
}

void ThreadPool::serve(int thread) {
  owner_of_this_thread = this;
  Parking& parking = scheduler_.parking();
  Patience patience;
  int tiny_runs_to_bear = 0;
  ContentionGauge contention(take_reading());
  // Only where the caller runs tasks can the work go on without this thread.
  const bool may_rest = scheduler_.has_role(Scheduler::kCaller) && !parking.is_reserve(thread);
  if (parking.is_reserve(thread)) stand_back(thread);
  for (unsigned turn = 1; !stopping_.load(std::memory_order_relaxed); ++turn) {
    if (may_rest && turn % kTurnsPerContentionCheck == 0) watch_for_contention(thread, contention);
    const Step step = scheduler_.step_while_busy(thread, nullptr);
    if (step == Step::kTooFine && tiny_runs_to_bear-- == 0) {
      tiny_runs_to_bear = stand_back(thread) ? 0 : tuning::kRunsAfterStandingBack;
    }
    if (!is_out_of_patience(thread, step, patience)) continue;
    scheduler_.prepare_to_sleep(thread);
    if (stopping_.load()) parking.rouse(thread);
    const Nanoseconds asleep_since = now();
    const Parking::WakeUp wake_up = [&] {
      const CoreExclusion apart(may_rest ? callers_core_.load(std::memory_order_relaxed) : -1);
      return parking.block(thread);
    }();
    contention.note_sleep(wake_up.time - asleep_since,
                          wake_up.wakers_core >= 0 && wake_up.wakers_core == current_core());
    if (stopping_.load()) break;
    if (parking.is_reserve(thread)) stand_back(thread);
    if (!may_rest) continue;
    leave_callers_core();
    rest(thread, contention);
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

ContentionGauge::Reading ThreadPool::take_reading() {
  return {now(), processor_time_of_this_thread(), scheduler_.parking().sleeps()};
}

void ThreadPool::watch_for_contention(int thread, ContentionGauge& gauge) {
  if (!gauge.wants_reading(now())) return;
  gauge.judge(take_reading());
  rest(thread, gauge);
}

/// Leaves the work to the others while the gauge says so, and while they get on with it. It still
/// helps in bursts too short to be preempted, unless those stall the others too.
void ThreadPool::rest(int thread, ContentionGauge& gauge) {
  const Nanoseconds start = now();
  if (!gauge.should_rest(start) || !scheduler_.try_hand_on(thread)) return;
  Nanoseconds credit = tuning::kBurstCredit;
  std::uint64_t progress = scheduler_.progress();
  Nanoseconds last_progress = start;
  while (gauge.should_rest(now()) && now() - last_progress < tuning::kRestCheck) {
    doze(thread, credit > 0 ? tuning::kBurst : tuning::kRestCheck);
    if (credit > 0) credit += work_one_burst(thread);
    if (std::exchange(progress, scheduler_.progress()) != progress) last_progress = now();
  }
  gauge.excuse(now() - start);
}

void ThreadPool::doze(int thread, Nanoseconds span) {
  scheduler_.parking().begin_search(thread);  // So that nobody is woken in this thread's place.
  const CoreExclusion apart(callers_core_.load(std::memory_order_relaxed));
  std::this_thread::sleep_for(std::chrono::nanoseconds(span));
}

Nanoseconds ThreadPool::work_one_burst(int thread) {
  const ContentionGauge::Reading before = take_reading();
  for (bool over = false; !over || !scheduler_.try_hand_on(thread);) {
    const Step step = scheduler_.step(thread);
    if (step != Step::kWorked) relax();
    over = over || step == Step::kTooFine || now() - before.time >= tuning::kBurst;
  }
  const ContentionGauge::Reading after = take_reading();
  const Nanoseconds on_core = after.processor_time - before.processor_time;
  return on_core - (after.time - before.time - on_core);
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
