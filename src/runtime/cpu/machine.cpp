#include "runtime/cpu/machine.h"

#include <algorithm>
#include <ctime>
#include <thread>

#include "os/cgroup.h"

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

int usable_cores() {
  int cores = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
  return std::min(cores, os::cgroup_cores().value_or(cores));
}

}  // namespace tw::runtime
