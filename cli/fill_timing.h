#pragma once

#include <tilewright/runtime.h>

#include <array>

#include "report/swimlane_summary.h"

/// It needs nothing but the runtime, so that the runtime's benchmarks can use it too.
namespace tw::cli {

/// Each figure is the median over many runs, in nanoseconds.
struct FillTiming {
  trace::Distribution ready;     // From receipt to start.
  trace::Distribution gated;     // Likewise, with the wait for the doorbell.
  trace::Distribution doorbell;  // From that to the start.
  double task_ns = 0;            // The whole run for each task, with the swimlane off.
};

/// Replays the graph with one worker and a dedicated dispatcher, under each of kFillPolicies in
/// turn.
std::array<FillTiming, kFillPolicies.size()> time_fill_policies(const TaskGraph& graph);

}  // namespace tw::cli
