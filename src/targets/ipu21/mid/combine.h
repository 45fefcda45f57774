#pragma once

#include "targets/ipu21/mid/mid.h"

/// Passes over a whole plan that join the work of neighbouring operators, or of iterations.
namespace tw::ipu::mid {

/// Joins a Move to the one before it, where it reads nothing that is made in between. That saves a
/// barrier, but what it fills is alive for longer: a large one joins only if asked to.
void merge_moves(Program& program, Chooser& chooser);

/// Clears the padding of a loop's operands once, before the loop. They then keep their memory all
/// through it, so the smallest go first, up to `most_bytes` on a tile.
void hoist_padding(Program& program, std::int64_t most_bytes);

/// Marks pairs of kernels to run as one, where the second takes the result of the first.
void fuse_kernels(Program& program, Chooser& chooser);

}  // namespace tw::ipu::mid
