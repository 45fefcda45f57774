#include "api/turnstile.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <new>
#include <set>

#include "support/error.h"

namespace tw::api {
namespace {

struct Census {
  std::mutex mutex;
  std::set<Turnstile*> turnstiles;
  int host_device = omp_get_initial_device();
};

/// Never destroyed, since a session may be a static object.
Census& census() {
  static auto* const instance = new Census;
  return *instance;
}

}  // namespace

void Turnstile::before_fork() {
  // The child would wait for ever for this thread's OpenMP team. Each side starts a new one.
  omp_pause_resource(omp_pause_soft, census().host_device);
  census().mutex.lock();
  for (Turnstile* each : census().turnstiles) each->mutex_.lock();
}

void Turnstile::after_fork_in_parent() {
  for (Turnstile* each : census().turnstiles) each->mutex_.unlock();
  census().mutex.unlock();
}

void Turnstile::watch_for_forks() {
  static const int status = [] {
    census();
    return pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
  }();
  if (status != 0) throw std::bad_alloc();
}

void Turnstile::after_fork_in_child() {
  for (Turnstile* each : census().turnstiles) {
    each->orphaned_ = each->orphaned_ || !each->queue_.empty();
    each->lacks_threads_ = true;
    std::construct_at(&each->queue_moved_);  // Its waiters stayed with the parent.
    each->mutex_.unlock();
  }
  census().mutex.unlock();
}

Turnstile::Turnstile(std::unique_ptr<driver::Resident> model) : model_(std::move(model)) {
  const std::lock_guard lock(census().mutex);
  census().turnstiles.insert(this);
}

Turnstile::~Turnstile() {
  // Destroying it would join threads that this process does not have.
  if (lacks_threads_) static_cast<void>(model_.release());
  const std::lock_guard lock(census().mutex);
  census().turnstiles.erase(this);
}

Turnstile::Turn::Turn(Turnstile& turnstile, const driver::Poll& poll) : turnstile_(turnstile) {
  require(!turnstile.orphaned_,
          "this session was in the middle of a call when the process forked\n"
          "  help: fork between runs, or make the session after the fork");
  const std::thread::id self = std::this_thread::get_id();
  std::unique_lock lock(turnstile.mutex_);
  require(std::ranges::count(turnstile.queue_, self) == 0,
          "a session cannot be called from within its own run");
  turnstile.queue_.push_back(self);
  const auto is_first = [&] { return turnstile.queue_.front() == self; };
  try {
    while (!is_first() && !turnstile.queue_moved_.wait_for(lock, driver::kPollInterval, is_first)) {
      lock.unlock();
      if (poll) poll();
      lock.lock();
    }
    lock.unlock();
    if (turnstile.lacks_threads_) turnstile.model_->replace_threads();
    turnstile.lacks_threads_ = false;
  } catch (...) {
    turnstile.leave_queue();
    throw;
  }
}

Turnstile::Turn::~Turn() { turnstile_.leave_queue(); }

void Turnstile::leave_queue() {
  const std::lock_guard lock(mutex_);
  std::erase(queue_, std::this_thread::get_id());
  queue_moved_.notify_all();
}

}  // namespace tw::api
