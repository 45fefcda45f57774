#pragma once

#include <string>

#include "targets/ipu21/audit/profile.h"

namespace tw::report {

inline constexpr int kIpuTraceVersion = 1;

/// A Chrome trace of the critical path and of the tiles. If all tiles would be too much for a
/// viewer, it has those that the path follows longest, and others evenly spaced. Each chip is a
/// process, and so are the links together.
std::string ipu_trace(const ipu::Package& package, const ipu::audit::PipelineProfile& profile,
                      const std::string& title);

}  // namespace tw::report
