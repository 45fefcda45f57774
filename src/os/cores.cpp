#include "os/cores.h"

#include <fstream>
#include <set>
#include <string>

namespace tw::os {

#ifdef __linux__
std::vector<int> processors_in(const cpu_set_t& set) {
  std::vector<int> processors;
  for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (CPU_ISSET(processor, &set)) processors.push_back(processor);
  }
  return processors;
}
#endif

std::vector<int> allowed_processors() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return processors_in(allowed);
#endif
  return {};
}

int physical_cores(std::span<const int> processors, const std::filesystem::path& root) {
  std::set<std::string> cores;  // Each by the list of its processors.
  for (const int processor : processors) {
    const std::string name = "cpu" + std::to_string(processor);
    std::string siblings;
    std::ifstream(root / "sys/devices/system/cpu" / name / "topology/thread_siblings_list") >>
        siblings;
    cores.insert(siblings.empty() ? name : siblings);
  }
  return static_cast<int>(cores.size());
}

}  // namespace tw::os
