#include "support/memory.h"

#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "os/cgroup.h"
#include "support/error.h"

namespace tw {
namespace {

constexpr std::int64_t kSmallestChecked = std::int64_t{16} << 20;

std::int64_t resident_bytes() {
  std::int64_t mapped = 0;
  std::int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

}  // namespace

std::int64_t memory_limit() {
  struct sysinfo machine {};
  rlimit resident{RLIM_INFINITY, RLIM_INFINITY};
  sysinfo(&machine);
  getrlimit(RLIMIT_RSS, &resident);
  std::uint64_t limit = std::min<std::uint64_t>(
      (machine.totalram + machine.totalswap) * machine.mem_unit, resident.rlim_cur);
  limit = std::min(limit, os::cgroup_memory_bytes().value_or(limit));
  return static_cast<std::int64_t>(limit);
}

std::int64_t spare_memory() {
  std::int64_t left = memory_limit() - resident_bytes();
  std::ifstream machine("/proc/meminfo");
  std::string key;
  for (std::int64_t kibibytes = 0; machine >> key >> kibibytes; std::getline(machine, key)) {
    if (key == "MemAvailable:") left = std::min(left, kibibytes << 10);
  }
  return std::max<std::int64_t>(left, 0);
}

void require_memory(std::int64_t bytes, std::string_view purpose) {
  if (bytes < kSmallestChecked) return;
  const std::int64_t limit = memory_limit();
  const std::int64_t left = std::max<std::int64_t>(0, limit - resident_bytes());
  if (bytes <= left) return;
  throw OutOfMemory(printable(
      fmt::format("{} would take {} MiB of memory, but only {} are left of the limit of {}",
                  purpose, bytes >> 20, left >> 20, limit >> 20)));
}

}  // namespace tw
