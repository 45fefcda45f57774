#pragma once

#include <omp.h>

#include "support/parallel.h"

namespace tw::session {

/// Sets the threads of parallel_for for a scope. The count belongs to the calling thread, whose own
/// OpenMP loops and other sessions must find it as it was. Zero changes nothing.
class ScopedThreadCount {
 public:
  explicit ScopedThreadCount(int threads) : former_(threads > 0 ? omp_get_max_threads() : 0) {
    if (threads > 0) set_thread_count(threads);
  }
  ScopedThreadCount(const ScopedThreadCount&) = delete;
  ScopedThreadCount& operator=(const ScopedThreadCount&) = delete;
  ~ScopedThreadCount() {
    if (former_ > 0) set_thread_count(former_);
  }

 private:
  int former_;
};

}  // namespace tw::session
