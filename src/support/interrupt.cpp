#include "support/interrupt.h"

#include <utility>

namespace tw {
namespace {

thread_local const std::function<void()>* poll_of_this_thread = nullptr;

}  // namespace

InterruptScope::InterruptScope(const std::function<void()>* poll)
    : former_(std::exchange(poll_of_this_thread, poll)) {}

InterruptScope::~InterruptScope() { poll_of_this_thread = former_; }

void check_interrupt() {
  const std::function<void()>* poll = poll_of_this_thread;
  if (poll == nullptr || !*poll) return;
  const InterruptScope none(nullptr);  // A signal handler may run another session.
  (*poll)();
}

}  // namespace tw
