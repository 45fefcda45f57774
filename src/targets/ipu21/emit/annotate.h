#pragma once

#include "targets/ipu21/exchange/exchange.h"
#include "targets/ipu21/low/estimate.h"
#include "targets/ipu21/package/notes.h"

namespace tw::ipu::emit {

/// The notes for the package that `emit` makes of the same stages.
Notes annotate(const mid::Program& plan, const low::Estimate& estimate, const low::Program& program,
               const place::Placement& placement, const exchange::Schedule& schedule);

}  // namespace tw::ipu::emit
