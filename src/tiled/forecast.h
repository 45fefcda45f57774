#pragma once

#include <span>

#include "tiled/schedule.h"

namespace tw::tiled {

/// How long each task of a program takes, and what it costs to start one after another has ended.
struct TaskTimes {
  std::span<const double> seconds;
  double dispatch_seconds;
};

/// The time that no number of cores would shorten.
double longest_chain(const Schedule& schedule, const TaskTimes& times);

/// When the last task ends, if each free core takes the task that has been ready longest.
double time_on(int cores, const Schedule& schedule, const TaskTimes& times);

}  // namespace tw::tiled
