#include "support/parallel.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <mutex>

#include "os/cgroup.h"
#include "os/cores.h"
#include "support/interrupt.h"

namespace tw {

int default_thread_count() {
  int threads = omp_get_max_threads();
  // Unless OpenMP has been told what to use, it counts logical processors.
  if (const std::vector<int> allowed = os::allowed_processors();
      threads == std::ssize(allowed) && std::getenv("OMP_NUM_THREADS") == nullptr)
    threads = os::physical_cores(allowed);
  return std::min(threads, os::cgroup_cores().value_or(threads));
}

int thread_count() { return omp_get_max_threads(); }

void set_thread_count(int threads) { omp_set_num_threads(threads); }

ThreadLimit::ThreadLimit(int threads) : former_(omp_get_max_threads()) {
  set_thread_count(threads);
}

ThreadLimit::~ThreadLimit() { set_thread_count(former_); }

void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body) {
  std::atomic<std::int64_t> first_failure = count;  // Written under `mutex`.
  std::exception_ptr failure;
  std::mutex mutex;
  const std::int64_t chunk = std::max<std::int64_t>(1, count / 64 / omp_get_max_threads());
#pragma omp parallel for schedule(dynamic, chunk) if (count > 1)
  for (std::int64_t i = 0; i < count; ++i) {
    if (i > first_failure.load(std::memory_order_relaxed)) continue;
    try {
      check_interrupt();
      body(i);
    } catch (...) {
      const std::lock_guard lock(mutex);
      if (i < first_failure) {
        first_failure = i;
        failure = std::current_exception();
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tw
