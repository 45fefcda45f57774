#pragma once

#include "support/arithmetic.h"
#include "targets/ipu21/target/formulas.h"

/// What the planner expects an exchange to cost, from the shape of one shard.
namespace tw::ipu::mid {

/// Of a phase that moves next to nothing.
constexpr Cycles empty_phase(const Machine& machine) {
  return machine.barrier_cycles + cycles::kTypicalFlight;
}

/// Collecting short pieces, such as the rows of a panel, from many tiles.
constexpr Cycles gather_cycles(std::int64_t bytes, std::int64_t pieces) {
  return ceil_div(bytes, kWordBytes) + 3 * pieces / 2;
}

/// Hearing long messages along with other tiles. Whole pairs of tiles hear two words at once.
constexpr Cycles multicast_cycles(std::int64_t bytes, std::int64_t messages, bool paired) {
  return paired ? ceil_div(bytes, 2 * kWordBytes) + 4 * messages
                : ceil_div(bytes, kWordBytes) + 2 * messages;
}

}  // namespace tw::ipu::mid
