#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

/// The limits of this process's control groups, version 1 or 2, and of the groups above them.
/// `root` is where the file system starts, which only a test changes.
namespace tw::os {

std::optional<std::uint64_t> cgroup_memory_bytes(const std::filesystem::path& root = "/");

/// The CPU quota, rounded up to whole cores.
std::optional<int> cgroup_cores(const std::filesystem::path& root = "/");

}  // namespace tw::os
