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

/// How long each tile is likely to patch before a phase with that `load`, which includes `weights`.
/// A send counts as one word, though controls that fall inside it can add more.
TileCycles patching_before(const Load& load, std::span<const std::span<const MovingSends>> weights,
                           std::optional<Relocation> relocation);

}  // namespace tw::ipu::low
