#pragma once

#include <cstdint>
#include <span>

#include "tiled/lower.h"
#include "tiled/schedule.h"

namespace tw::tiled {

/// Runs any tile program on the reference interpreter, one task at a time, in a legal order that
/// `seed` picks. Temporaries start as NaN and lie where they were placed. So this shows a fault in
/// lowering, tiling, placing or scheduling, with no need for the target or its kernels.
NamedTensors run_on_host(const Program& program, const Placement& placement,
                         const Schedule& schedule, const WeightSource& weights,
                         std::span<const Tensor> inputs, std::uint64_t seed);

}  // namespace tw::tiled
