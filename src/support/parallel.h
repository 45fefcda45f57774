#pragma once

#include <cstdint>
#include <functional>

namespace tw {

/// OpenMP's own default, or fewer if the process has a CPU quota.
int default_thread_count();

/// Sets how many threads parallel_for uses.
void set_thread_count(int threads);

/// The same for this thread, and only while the object lives.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads);
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;
  ~ThreadLimit();

 private:
  int former_;
};

/// How many threads parallel_for would use now.
int thread_count();

/// Calls `body(i)` for each i in [0, count). If calls throw, the one with the lowest i is
/// rethrown, so that errors do not depend on the thread count. Nested loops run serially.
void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body);

}  // namespace tw
