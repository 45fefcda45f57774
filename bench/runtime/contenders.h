#pragma once

#include <tilewright/runtime.h>

#include <functional>
#include <string>
#include <vector>

#include "measure.h"
#include "workload.h"

namespace tw::bench {

inline constexpr int kThreads = 2;

enum class Mode {
  kStreamed,  // The time includes describing the tasks and their dependencies.
  kReplayed,  // That is done once, before the clock starts.
};

/// One way to run a workload on kThreads threads.
struct Contender {
  std::string name;
  Mode mode;
  /// As `time_runs`. Empty if this interface cannot express the workload.
  std::function<Samples(const Workload& workload, int runs)> time;
};
using Contenders = std::vector<Contender>;

Contender tilewright(Mode mode, const RuntimeOptions& options = {.workers = kThreads});
Contenders openmp();
Contenders tbb();
Contenders taskflow();

}  // namespace tw::bench
