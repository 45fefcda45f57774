#pragma once

#include <span>

#include "targets/ipu21/place/place.h"

namespace tw::ipu::emit {

/// Appends the weights to the image of a package that has its steps, and lists those that
/// underflow. For each operator of the plan, `op_ends` has the number of those steps up to its end.
void write_weights(const mid::Program& plan, const low::Program& program,
                   const place::Placement& placement, std::span<const std::uint32_t> op_ends,
                   Chip& chip);

}  // namespace tw::ipu::emit
