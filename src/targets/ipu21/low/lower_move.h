#pragma once

#include "targets/ipu21/low/pieces.h"

namespace tw::ipu::low {

/// Any of these may be empty.
struct MoveSteps {
  Compute before;  // Zero fills, and copies of what a tile holds itself.
  Exchange exchange;
  Compute after;  // Copies out of staging buffers.
};

/// Adds to `buffers` the staging buffers that it needs.
MoveSteps lower_move(const mid::Move& move, const PieceSources& sources, const Options& options,
                     IdVector<BufferId, Buffer>& buffers);

}  // namespace tw::ipu::low
