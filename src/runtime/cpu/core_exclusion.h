#pragma once

#ifdef __linux__
#include <sched.h>
#endif

namespace tw::runtime {

/// Keeps this thread off one core while the object lives, if it may use any other.
///
/// Linux often wakes a thread on its waker's core though another is idle, above all in a virtual
/// machine, and may then leave the two to take turns there for many milliseconds.
class CoreExclusion {
 public:
  /// A negative core excludes none.
  explicit CoreExclusion(int core);
  CoreExclusion(const CoreExclusion&) = delete;
  CoreExclusion& operator=(const CoreExclusion&) = delete;
  ~CoreExclusion();

#ifdef __linux__
 private:
  int core_ = -1;
  cpu_set_t others_{};
#endif
};

}  // namespace tw::runtime
