#pragma once

#include <optional>
#include <vector>

#include "targets/ipu21/exchange/tile_schedule.h"
#include "targets/ipu21/package/problem.h"
#include "targets/ipu21/target/topology.h"

namespace tw::ipu::exchange {

struct Options {
  RowRules rules = {};

  /// How many deliveries to schedule for each phase, in all attempts. Enough for a whole model.
  std::int64_t effort = 150'000;
  /// For one phase, however small. Ten try each order with and without paired mode.
  std::int64_t most_attempts = 10;
};

struct ScheduledPhase {
  Traffic traffic;
  PhaseRows rows;
  Time horizon = 0;
};

/// For each time that a phase runs, the cycles that each tile has worked since the last barrier.
using Arrivals = std::vector<std::vector<Cycles>>;

/// The phase, or under kSplit two, that finishes soonest after `arrivals`, with its patching and
/// barriers. It is split only if `may_split`, which needs transfers that are independent.
std::vector<ScheduledPhase> schedule_phase(const Traffic& traffic, const Arrivals& arrivals,
                                           const Machine& machine, const Options& options,
                                           bool may_split);

/// For a phase on its own, which all tiles reach together.
ScheduledPhase schedule_phase(const Traffic& traffic, int tiles, const Options& options = {});

}  // namespace tw::ipu::exchange
