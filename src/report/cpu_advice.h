#pragma once

#include "report/advice.h"
#include "report/command.h"
#include "report/cpu_breakdown.h"

namespace tw::report {

/// What to build advice on, if the run can be made from the command line.
struct CpuCommands {
  std::optional<Command> same;
  std::optional<Command> larger_batch;
};

/// `run_seconds` is the median of the timed runs, which the recorded one may differ from.
std::vector<Advice> advise(const CpuBreakdown& breakdown, int cores, double run_seconds,
                           const CpuCommands& commands = {}, bool on_gpu = false);

}  // namespace tw::report
