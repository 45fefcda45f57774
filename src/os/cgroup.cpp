#include "os/cgroup.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <sstream>
#include <string>
#include <vector>

namespace tw::os {
namespace {

namespace fs = std::filesystem;

bool lists(const std::string& comma_separated, const std::string& word) {
  return (',' + comma_separated + ',').find(',' + word + ',') != std::string::npos;
}

/// The kernel writes a space in a mount's path as \040.
fs::path unescaped(std::string path) {
  for (std::size_t at = 0; (at = path.find('\\', at)) != std::string::npos; ++at)
    path.replace(at, 4, 1, static_cast<char>(std::strtol(path.substr(at + 1, 3).c_str(), {}, 8)));
  return path;
}

/// This process's group in the hierarchy of version 1 that has `controller`, or in that of version
/// 2 if it is empty.
std::optional<fs::path> own_group(const fs::path& root, const std::string& controller) {
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (lists(controllers, controller)) return path;
  }
  return {};
}

/// The folders of this process's groups, and of those above them that are mounted.
std::vector<fs::path> group_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    std::istringstream fields(line);
    std::string skipped;
    std::string mounted_group;
    std::string mount_point;
    fields >> skipped >> skipped >> skipped >> mounted_group >> mount_point;
    while (fields >> skipped && skipped != "-") continue;
    std::string type;
    std::string options;
    fields >> type >> skipped >> options;
    if (type != "cgroup2" && (type != "cgroup" || !lists(options, controller))) continue;
    const auto group = own_group(root, type == "cgroup2" ? "" : controller);
    // A container often mounts only its own part of the hierarchy.
    const fs::path below = group.value_or("").lexically_relative(unescaped(mounted_group));
    if (below.empty() || *below.begin() == "..") continue;
    folders.push_back(root / unescaped(mount_point).relative_path());
    for (const fs::path& name : below) folders.push_back(folders.back() / name);
  }
  return folders;
}

template <class T>
void lower_to(std::optional<T>& least, T limit) {
  least = std::min(least.value_or(limit), limit);
}

}  // namespace

std::optional<std::uint64_t> cgroup_memory_bytes(const fs::path& root) {
  std::optional<std::uint64_t> least;
  for (const fs::path& folder : group_folders(root, "memory")) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      if (std::uint64_t bytes = 0; std::ifstream(folder / file) >> bytes) lower_to(least, bytes);
    }
  }
  return least;
}

std::optional<int> cgroup_cores(const fs::path& root) {
  std::optional<int> least;
  for (const fs::path& folder : group_folders(root, "cpu")) {
    // No limit is "max" in version 2, and -1 in version 1.
    std::int64_t quota = 0;
    std::int64_t period = 0;
    if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
      std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
      std::ifstream(folder / "cpu.cfs_period_us") >> period;
    }
    if (quota <= 0 || period <= 0) continue;
    lower_to(least, static_cast<int>(std::min<std::int64_t>((quota - 1) / period + 1,
                                                            std::numeric_limits<int>::max())));
  }
  return least;
}

}  // namespace tw::os
