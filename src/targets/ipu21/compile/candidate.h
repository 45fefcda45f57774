#pragma once

#include "targets/ipu21/low/estimate.h"

namespace tw::ipu {

/// A whole plan, with what made it and what it is estimated to cost.
struct Candidate {
  mid::Options planning;
  low::Options lowering;
  mid::Program plan;
  /// Empty if the plan's tensors alone are too large for a tile.
  low::Estimate estimate;
  /// By how much the fullest tile is likely to be too small.
  std::int64_t excess_bytes = 0;

  bool is_priced() const { return !estimate.row_bytes.empty(); }
  /// Lower is better.
  std::pair<std::int64_t, Cycles> rank() const { return {excess_bytes, estimate.weighted_cycles}; }
};

}  // namespace tw::ipu
