#pragma once

#include <vector>

#include "targets/ipu21/compile/balance.h"
#include "targets/ipu21/compile/compile.h"
#include "targets/ipu21/compile/share.h"

namespace tw::ipu {

/// The cycles are the low estimate of the planner's first choices for the whole model, on one chip
/// that has room for all the chips' weights.
std::vector<BlockCost> block_costs(const Share& whole, const passes::Blocks& blocks,
                                   const CompileOptions& options);

}  // namespace tw::ipu
