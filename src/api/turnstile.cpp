#include "api/turnstile.h"

#include <omp.h>
#include <pthread.h>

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

void before_fork() {
  // The child would wait for ever for this thread's OpenMP team. Each side starts a new one.
  omp_pause_resource(omp_pause_soft, census().host_device);
  census().mutex.lock();
}

void after_fork_in_parent() { census().mutex.unlock(); }

}  // namespace

void Turnstile::watch_for_forks() {
  static const int status = [] {
    census();
    return pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
  }();
  if (status != 0) throw std::bad_alloc();
}

void Turnstile::after_fork_in_child() {
  for (Turnstile* each : census().turnstiles) {
    const std::unique_lock idle(each->mutex_, std::try_to_lock);
    each->orphaned_ = each->orphaned_ || !idle;
    each->lacks_threads_ = true;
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
  require(turnstile.holder_.load(std::memory_order_relaxed) != std::this_thread::get_id(),
          "a session cannot be called from within its own run");
  if (!poll) {
    turnstile.mutex_.lock();
  } else if (!turnstile.mutex_.try_lock()) {
    while (!turnstile.mutex_.try_lock_for(driver::kPollInterval)) poll();
  }
  std::unique_lock held(turnstile.mutex_, std::adopt_lock);
  if (turnstile.lacks_threads_) turnstile.model_->replace_threads();
  turnstile.lacks_threads_ = false;
  held.release();
  turnstile.holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
}

Turnstile::Turn::~Turn() {
  turnstile_.holder_.store({}, std::memory_order_relaxed);
  turnstile_.mutex_.unlock();
}

}  // namespace tw::api
