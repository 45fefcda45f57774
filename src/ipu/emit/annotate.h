#pragma once

#include "ipu/exchange/exchange.h"
#include "ipu/low/estimate.h"
#include "ipu/package/notes.h"

namespace tw::ipu::emit {

/// The notes for the package that `emit` makes of the same stages.
Notes annotate(const mid::Program& plan, const low::Estimate& estimate, const low::Program& program,
               const place::Placement& placement, const exchange::Schedule& schedule);

}  // namespace tw::ipu::emit
