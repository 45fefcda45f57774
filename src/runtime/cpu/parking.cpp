#include "runtime/cpu/parking.h"

namespace tw::runtime {

void Parking::enlist(int thread) {
  const std::lock_guard lock(mutex_);
  sleepers_.push_back(thread);
  seats_[thread].asleep = true;
  ++sleeping_;
  end_search(thread);
}

void Parking::block(int thread) {
  std::unique_lock lock(mutex_);
  seats_[thread].woken.wait(lock, [&] { return !is_asleep(thread); });
}

void Parking::wake_any() {
  std::unique_lock lock(mutex_);
  if (!sleepers_.empty() && searching_.load() == 0) wake(sleepers_.back(), lock);
}

void Parking::wake(int thread) {
  std::unique_lock lock(mutex_);
  if (is_asleep(thread)) wake(thread, lock);
}

void Parking::wake(int thread, std::unique_lock<std::mutex>& lock) {
  std::erase(sleepers_, thread);
  begin_search(thread);
  --sleeping_;
  seats_[thread].asleep = false;
  lock.unlock();
  seats_[thread].woken.notify_one();
}

}  // namespace tw::runtime
