#pragma once

#include <tilewright/swimlane.h>

#include <string>
#include <vector>

#include "trace/swimlane_summary.h"

namespace tw::report {

/// A recorded run's nanoseconds, by the name of its tasks.
struct CpuBreakdown {
  struct Operator {
    std::string kernel;
    std::string node;
    std::int64_t blocks = 0;
    std::int64_t busy = 0;  // On all cores.
    std::int64_t path = 0;  // In its kernel, on the critical path.
    /// Time that other cores spent outside any kernel while it ran, summed over those cores.
    double idle = 0;
  };

  trace::SwimlaneSummary summary;
  std::vector<Operator> operators;  // In the order of their first records.
  std::vector<int> operator_of;     // For each record.
  std::int64_t origin = 0;          // The first submission.
  std::int64_t busy = 0;
  /// Kernel time along the longest chain of dependencies, which no number of cores would shorten.
  std::int64_t longest_chain = 0;
};

CpuBreakdown break_down(const Swimlane& swimlane);

}  // namespace tw::report
