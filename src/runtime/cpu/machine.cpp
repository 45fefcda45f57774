#include "runtime/cpu/machine.h"

#include <ctime>

#ifdef __linux__
#include <sched.h>
#endif

namespace tw::runtime {

Nanoseconds processor_time_of_this_thread() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return Nanoseconds{time.tv_sec} * 1'000'000'000 + time.tv_nsec;
}

int current_core() {
#ifdef __linux__
  return sched_getcpu();
#else
  return -1;
#endif
}

}  // namespace tw::runtime
