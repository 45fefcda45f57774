#pragma once

#include <filesystem>
#include <span>
#include <vector>

#ifdef __linux__
#include <sched.h>
#endif

namespace tw::os {

#ifdef __linux__
std::vector<int> processors_in(const cpu_set_t& set);
#endif

/// The logical processors that this thread may run on. Empty if the system does not say.
std::vector<int> allowed_processors();

/// How many physical cores those are on. One whose core is unknown counts as its own. `root` is
/// where the file system starts, which only a test changes.
int physical_cores(std::span<const int> processors, const std::filesystem::path& root = "/");

}  // namespace tw::os
