#pragma once

#include <iosfwd>

#include "tiled/place.h"

namespace tw::tiled {

/// What each task has to wait for. Any order that respects this gives the same result.
struct Schedule {
  struct Step {
    /// Into Program::tasks. A step without one only joins many producers to many consumers.
    std::optional<std::size_t> task;
    std::vector<std::size_t> producers;  // Earlier steps.
  };
  std::vector<Step> steps;
};

/// Infers the order from the boxes that tasks touch, where they were placed. So it covers the reuse
/// of a temporary's bytes too.
Schedule schedule(const Program& program, const Placement& placement);

/// Follows every element by itself, and shares nothing with placing and scheduling. Throws
/// InternalError for a view outside its buffer, a read of what nothing wrote, an overlap of live
/// buffers, a missing dependency, or an output that is not wholly written.
void verify(const Program& program, const Placement& placement, const Schedule& schedule);

void print(std::ostream& out, const Program& program, const Placement& placement,
           const Schedule& schedule);

}  // namespace tw::tiled
