#include "runtime/cpu/parking.h"

namespace tw::runtime {

Parking::Parking(int threads, int regulars) : seats_(threads), regulars_(regulars) {
  for (Rank& rank : ranks_) rank.sleepers.reserve(threads);
}

void Parking::enlist(int thread) {
  const std::lock_guard lock(mutex_);
  rank_of(thread).sleepers.push_back(thread);
  if (!is_reserve(thread)) ++sleeps_;
  seats_[thread].asleep = true;
  ++rank_of(thread).sleeping;
  ++sleeping_;
  end_search(thread);
}

Parking::WakeUp Parking::block(int thread) {
  std::unique_lock lock(mutex_);
  seats_[thread].woken.wait(lock, [&] { return !is_asleep(thread); });
  return seats_[thread].wake_up;
}

void Parking::wake_any(Rank& rank) {
  std::unique_lock lock(mutex_);
  if (!rank.sleepers.empty() && rank.searching.load() == 0) wake(rank.sleepers.back(), lock);
}

void Parking::wake(int thread) {
  std::unique_lock lock(mutex_);
  if (is_asleep(thread)) wake(thread, lock);
}

void Parking::wake(int thread, std::unique_lock<std::mutex>& lock) {
  std::erase(rank_of(thread).sleepers, thread);
  begin_search(thread);
  --rank_of(thread).sleeping;
  --sleeping_;
  seats_[thread].wake_up = {now(), current_core()};
  seats_[thread].asleep = false;
  lock.unlock();
  seats_[thread].woken.notify_one();
}

}  // namespace tw::runtime
