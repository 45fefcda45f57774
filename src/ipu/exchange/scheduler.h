#pragma once

#include "ipu/package/problem.h"
#include "ipu/target/topology.h"

namespace tw::ipu::exchange {

struct ScheduledPhase {
  PhaseRows rows;
  Time horizon = 0;
};

/// Times every transfer and encodes each tile's row, in forms that have been seen on hardware.
/// Moving sources are followed by patches. Throws Error for a transfer that no row can perform.
ScheduledPhase schedule_phase(const Traffic& traffic, int tiles);

}  // namespace tw::ipu::exchange
