#pragma once

#include <optional>

#include "targets/ipu21/compile/candidate.h"
#include "targets/ipu21/compile/stages.h"

namespace tw::ipu {

/// A plan that has been lowered, placed and scheduled.
struct Build {
  Candidate candidate;
  low::Program program = {};
  place::Placement placement = {};
  exchange::Schedule schedule = {};
  /// Some rows were made for another plan's addresses. They give the time, but cannot be emitted.
  bool borrows_rows = false;

  /// Of the whole sequence, with patches and barriers: what the simulator will count.
  Cycles cycles = 0;
  Cycles weighted_cycles = 0;  // As in low::Estimate.
  std::vector<Cycles> by_op = {};
  /// For each operator that has one, its phase's horizon; or those of both phases, if it was split.
  std::map<std::size_t, std::vector<Cycles>> horizons = {};
};

/// With room for its rows as they are estimated.
bool can_be_placed(const Candidate& candidate);

/// Without placing or scheduling, if the candidate differs from the twin's only in the data of its
/// weights and their scales. Otherwise nothing.
std::optional<Build> build_like(Stages& stages, const Candidate& candidate, const Build& twin);

/// Phases that `lender` has too are not scheduled again. Throws mid::DoesNotFit.
Build build(Stages& stages, const Candidate& candidate, const exchange::Options& options,
            const Build* lender = nullptr);

}  // namespace tw::ipu
