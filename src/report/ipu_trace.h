#pragma once

#include <cstdint>
#include <string>

#include "ipu/audit/profile.h"

namespace tw::report {

inline constexpr int kIpuTraceVersion = 1;
/// About 30 MB of JSON, which Perfetto opens in seconds.
inline constexpr std::int64_t kMostTileSlices = 250'000;

/// A Chrome trace of the critical path and of the tiles. If all tiles would take more than
/// `most_slices`, it has those that the path follows longest, and others evenly spaced.
std::string ipu_trace(const ipu::Package& package, const ipu::audit::Profile& profile,
                      const std::string& title, std::int64_t most_slices = kMostTileSlices);

}  // namespace tw::report
