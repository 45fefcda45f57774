#pragma once

#include <optional>
#include <span>
#include <vector>

#include "targets/ipu21/low/ledger.h"
#include "targets/ipu21/low/load.h"
#include "targets/ipu21/target/cost.h"

namespace tw::ipu::low {

/// What one tile sends of one weight that moves from layer to layer.
struct MovingSends {
  std::int32_t count = 0;
  std::int32_t step = 0;  // In bytes.
};

/// For each tile. Empty if nothing moves.
std::vector<MovingSends> moving_sends_of(const Program& program, const Exchange& exchange);

struct MovingWeight {
  std::span<const MovingSends> sends;
  std::span<const Endpoint> load;
};

/// How long each tile is likely to patch before a phase with that `load`, which includes `weights`.
TileCycles patching_before(const Load& load, std::span<const MovingWeight> weights,
                           const RowRules& rules);

}  // namespace tw::ipu::low
