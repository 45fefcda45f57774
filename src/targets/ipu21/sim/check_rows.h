#pragma once

#include <cstdint>

#include "targets/ipu21/package/problem.h"
#include "targets/ipu21/target/topology.h"

namespace tw::ipu::sim {

/// Executes `rows` in every iteration, on memory in which every word is different, and returns the
/// horizon. Throws Error unless they obey the machine, write only to destinations, and leave what
/// copying the transfers in order leaves.
Time check_rows(const Traffic& traffic, const PhaseRows& rows);

}  // namespace tw::ipu::sim
