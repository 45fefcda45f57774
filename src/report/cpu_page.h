#pragma once

#include <tilewright/swimlane.h>

#include <string>

namespace tw::report {

/// The HTML report of a run on the task runtime. `run_seconds` is the median of the timed runs.
std::string cpu_page(const Swimlane& swimlane, const std::string& title, double run_seconds);

}  // namespace tw::report
