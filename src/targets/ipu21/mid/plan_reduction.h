#pragma once

#include "targets/ipu21/mid/gemm_layouts.h"
#include "targets/ipu21/mid/operators.h"

namespace tw::ipu::mid {

/// Adds the partial sums of a product whose inner axis is split, and returns the value that holds
/// the result. It lies within each K group, or in rows on the tiles that will consume it. Without
/// `layouts`, it is always the latter.
ValueId plan_reduction(Planner& planner, ValueId partials, const GemmProblem& problem,
                       const GemmGrid& grid, const GemmLayouts* layouts, Addends& addends);

}  // namespace tw::ipu::mid
