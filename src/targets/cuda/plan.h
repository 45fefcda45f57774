#pragma once

#include "targets/cuda/arguments.h"
#include "targets/cuda/stages.h"
#include "tiled/schedule.h"

namespace tw::gpu {

/// What a plan suits. The cut decides the order of some sums, so the last bits of results follow
/// from shapes and from this. The default is an H100.
struct Card {
  std::int64_t multiprocessors = 132;
  std::int64_t shared_bytes = 228 << 10;  // Of each.
};

/// All that is decided before anything is on the device.
struct Plan {
  tiled::Program program;
  std::vector<Stage> stages;
  Int scratch_bytes;  // The rest of shared memory stages weights.
  /// Whether the model does so to its activations. A last digit can then move one by a whole step.
  bool rounds_to_bytes;
  tiled::Placement placement;
  tiled::Schedule schedule;
};

/// `program` has no tasks yet.
Plan make_plan(tiled::Program program, const Card& card = {});

/// Whether it goes to the tensor cores.
bool is_packed(const tiled::Product& op);

/// Assumed nanoseconds for one task of such a product. They only choose tiles and deal them out.
std::int64_t product_cost(std::int64_t rows, std::int64_t inner, std::int64_t strips);

}  // namespace tw::gpu
