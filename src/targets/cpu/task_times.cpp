#include "targets/cpu/task_times.h"

#include <algorithm>

#include "support/stopwatch.h"

namespace tw::cpu {

std::vector<double> time_tasks(BoundProgram& program, std::span<const Tensor> inputs,
                               const RunParameters& parameters) {
  // The first touches the memory. A short program can afford more, to be rid of interruptions.
  constexpr int kFewestPasses = 2;
  constexpr int kMostPasses = 7;
  constexpr double kAffordableSeconds = 0.5;
  const tiled::Program& plain = program.program();
  Workspace workspace;
  workspace.parameters = parameters;
  const NamedTensors outputs = program.begin_run(workspace, inputs);
  std::vector<double> least(plain.tasks.size(), std::numeric_limits<double>::infinity());
  const Stopwatch all;
  for (int pass = 0;
       pass < kFewestPasses || (pass < kMostPasses && all.seconds() < kAffordableSeconds); ++pass) {
    for (std::size_t task = 0; task < plain.tasks.size(); ++task) {
      const Stopwatch watch;
      if (!std::holds_alternative<tiled::Append>(plain.operators[plain.tasks[task].op].whole.work))
        program.run_task(task);
      least[task] = std::min(least[task], watch.seconds());
    }
  }
  return least;
}

/// In a ladder of tasks that each wait for both of the rung before.
double measure_dispatch(Runtime& runtime) {
  constexpr int kRungs = 200;
  constexpr int kRuns = 15;
  constexpr double kTaskSeconds = 2e-6;
  const auto linger = [] {
    for (const Stopwatch watch; watch.seconds() < kTaskSeconds;) {
    }
  };
  const int width = std::min(runtime.workers(), 2);
  TaskGraph ladder = runtime.record([&] {
    std::vector<TaskId> before;
    for (int rung = 0; rung < kRungs; ++rung) {
      std::vector<TaskId> tasks(width);
      for (TaskId& task : tasks) task = runtime.submit("", linger, after(before));
      before = std::move(tasks);
    }
  });
  std::vector<double> seconds(kRuns);
  for (double& each : seconds) {
    const Stopwatch watch;
    runtime.run(ladder);
    each = watch.seconds();
  }
  std::ranges::sort(seconds);
  return std::max(seconds[kRuns / 2] / kRungs - kTaskSeconds, 0.0);
}

}  // namespace tw::cpu
