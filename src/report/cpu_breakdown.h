#pragma once

#include <tilewright/swimlane.h>

#include <string>
#include <vector>

#include "report/swimlane_summary.h"

namespace tw::report {

/// A recorded run's nanoseconds, by operator: the tasks whose names differ only in their layer.
struct CpuBreakdown {
  struct Operator {
    std::string kernel;
    std::string name;  // With * for the layer, if it has several.
    int layers = 0;
    std::int64_t blocks = 0;
    std::int64_t busy = 0;  // On all cores.
    std::int64_t path = 0;  // In its kernel, on the critical path.
    /// Time that other cores spent outside any kernel while it ran, summed over those cores.
    double idle = 0;
  };

  struct Node {
    std::string name;
    int op;
  };

  trace::SwimlaneSummary summary;
  std::vector<Operator> operators;  // In the order of their first records.
  std::vector<Node> nodes;
  std::vector<int> node_of;  // For each record.
  std::int64_t origin = 0;   // The first submission.
  std::int64_t busy = 0;
  /// Kernel time along the longest chain of dependencies, which no number of cores would shorten.
  std::int64_t longest_chain = 0;
  double parallelism = 1;  // As in Scaling.

  int operator_of(std::size_t record) const { return nodes[node_of[record]].op; }
};

CpuBreakdown break_down(const Swimlane& swimlane);

}  // namespace tw::report
