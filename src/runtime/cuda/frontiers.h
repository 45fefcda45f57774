#pragma once

#include <unordered_map>

#include "runtime/cuda/listing.h"

namespace tw::cuda::detail {

/// A task's *frontier* is its last producer in each list, which implies the earlier ones there. A
/// join stands for its own frontier.
class Frontiers {
 public:
  /// `worker_of` has to know a task by the time that it is asked about as a producer.
  Frontiers(const Recording& recording, const Tasks& worker_of, std::size_t workers)
      : recording_(recording), worker_of_(worker_of), last_(workers, kNoTask) {}

  /// Call it for each task in order, joins included.
  Tasks of(std::uint32_t task);

 private:
  const Recording& recording_;
  const Tasks& worker_of_;
  Tasks last_;  // By worker. No task between calls.
  std::unordered_map<std::uint32_t, Tasks> joins_;
};

}  // namespace tw::cuda::detail
