#pragma once

#include "report/advice.h"
#include "report/cpu_breakdown.h"

namespace tw::report {

/// `run_seconds` is the median of the timed runs, which the recorded one may differ from.
std::vector<Advice> advise(const CpuBreakdown& breakdown, int cores, double run_seconds);

}  // namespace tw::report
