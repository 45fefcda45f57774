#pragma once

#include <algorithm>
#include <vector>

#include "commands.h"
#include "console.h"
#include "driver/check.h"

/// What `run` does alike on every target.
namespace tw::cli {

NamedTensors given_or_seeded(NamedTensors given, const graph::Graph& graph, Report& report);

/// Reports the median time, and returns the last result.
template <class Infer>
auto timed_runs(int runs, Report& report, Infer infer) {
  decltype(infer(0)) result;
  std::vector<double> seconds;
  for (int run = 0; run < runs; ++run) {
    result = {};
    const Stopwatch watch;
    result = infer(run);
    seconds.push_back(watch.seconds());
  }
  std::ranges::sort(seconds);
  report.json["run_seconds"] = (seconds[(runs - 1) / 2] + seconds[runs / 2]) / 2;
  return result;
}

void report_check(const CheckResult& result, Report& report);

/// Writes the outputs and prints the report.
void finish(const ModelFlags& model, const RunFlags& flags, const NamedTensors& outputs,
            Report& report);

void run_on_cpu(const ModelFlags& model, const RunFlags& flags);

}  // namespace tw::cli
