#pragma once

#include "targets/cuda/arguments.h"
#include "targets/cuda/stages.h"
#include "tiled/schedule.h"

namespace tw::gpu {

/// Work is cut for this many multiprocessors on any GPU. The cut decides the order of a product's
/// sums, so results then follow from shapes alone.
inline constexpr std::int64_t kPlannedWorkers = 128;

/// All that is decided before there is a device.
struct Plan {
  tiled::Program program;
  std::vector<Stage> stages;
  Residence residence;
  /// Whether the model does so to its activations. A last digit can then move one by a whole step.
  bool rounds_to_bytes;
  tiled::Placement placement;
  tiled::Schedule schedule;
};

/// `program` has no tasks yet.
Plan make_plan(tiled::Program program);

/// Whether it goes to the tensor cores.
bool is_packed(const tiled::Product& op);

/// Assumed nanoseconds for one task of such a product. They only choose tiles and deal them out.
std::int64_t product_cost(std::int64_t rows, std::int64_t inner, std::int64_t strips);

}  // namespace tw::gpu
