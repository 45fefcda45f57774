#pragma once

#include <tilewright/swimlane.h>

#include <filesystem>

namespace tw::trace {

/// Reads what `write_chrome_trace` wrote, plain or gzipped. Throws an Error that names the file.
Swimlane read_swimlane(const std::filesystem::path& path);

}  // namespace tw::trace
