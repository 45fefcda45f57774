#include "runtime/cpu/affinity.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "os/cgroup.h"
#include "os/cores.h"

#ifdef __linux__
#include <pthread.h>
#include <sched.h>

// Weak, since the runtime needs no OpenMP. They are null in a program that has none.
extern "C" {
[[gnu::weak]] int omp_get_num_places() noexcept;
[[gnu::weak]] int omp_get_place_num_procs(int place) noexcept;
[[gnu::weak]] void omp_get_place_proc_ids(int place, int* ids) noexcept;
}
#endif

namespace tw::runtime {

#ifdef __linux__

namespace {

cpu_set_t cores_of_place(int place) {
  std::vector<int> ids(omp_get_place_num_procs(place));
  omp_get_place_proc_ids(place, ids.data());
  cpu_set_t cores{};
  for (const int id : ids) CPU_SET(id, &cores);
  return cores;
}

/// Nothing unless this thread is bound to one of OpenMP's places.
std::optional<cpu_set_t> cores_of_all_places() {
  cpu_set_t own;
  if (omp_get_num_places == nullptr || sched_getaffinity(0, sizeof own, &own) != 0) return {};
  cpu_set_t all{};
  bool is_bound = false;
  for (int place = 0; place < omp_get_num_places(); ++place) {
    const cpu_set_t cores = cores_of_place(place);
    is_bound |= CPU_EQUAL(&cores, &own);
    CPU_OR(&all, &all, &cores);
  }
  return is_bound ? std::optional(all) : std::nullopt;
}

}  // namespace

void allow_usable_cores(std::thread::native_handle_type thread) {
  if (const auto all = cores_of_all_places()) pthread_setaffinity_np(thread, sizeof *all, &*all);
}

#else

void allow_usable_cores(std::thread::native_handle_type /*thread*/) {}

#endif

namespace {

std::vector<int> usable_processors() {
#ifdef __linux__
  if (const auto all = cores_of_all_places()) return os::processors_in(*all);
#endif
  return os::allowed_processors();
}

/// For a count that is 0 where it is unknown.
int within_quota(int cores) {
  if (cores == 0) cores = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  return std::min(cores, os::cgroup_cores().value_or(cores));
}

}  // namespace

int usable_cores() { return within_quota(static_cast<int>(usable_processors().size())); }

int usable_physical_cores() { return within_quota(os::physical_cores(usable_processors())); }

}  // namespace tw::runtime
