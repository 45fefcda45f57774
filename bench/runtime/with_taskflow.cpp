#include <taskflow/taskflow.hpp>

#include "contenders.h"

namespace tw::bench {
namespace {

/// Measures from inside a worker, which then helps as it waits. From outside there would be a third
/// thread, and a wake-up in every run.
Samples on_worker(const std::function<Samples(tf::Executor&)>& measure) {
  tf::Executor executor(kThreads);
  return executor.async([&] { return measure(executor); }).get();
}

void build(tf::Taskflow& graph, const Workload& workload) {
  std::vector<tf::Task> tasks;
  tasks.reserve(workload.size());
  for (std::uint32_t task = 0; task < workload.size(); ++task) {
    tasks.push_back(graph.emplace([&workload, task] { workload.run_task(task); }));
    for (const std::uint32_t producer : workload.tasks[task].producers) {
      tasks[producer].precede(tasks.back());
    }
  }
}

Samples time_build_and_run(const Workload& workload, int runs) {
  if (workload.passes > 1) return {};
  return on_worker([&](tf::Executor& executor) {
    return time_runs(runs, [&] {
      tf::Taskflow graph;
      build(graph, workload);
      executor.corun(graph);
    });
  });
}

Samples time_replay(const Workload& workload, int runs) {
  tf::Taskflow graph;
  build(graph, workload);
  return on_worker(
      [&](tf::Executor& executor) { return time_runs(runs, [&] { executor.corun(graph); }); });
}

/// Passes are not ordered after one another, which spares Taskflow a few edges.
Samples time_async(const Workload& workload, int runs) {
  return on_worker([&](tf::Executor& executor) {
    std::vector<tf::AsyncTask> tasks(workload.size());
    std::vector<tf::AsyncTask> producers;
    return time_runs(runs, [&] {
      tf::TaskGroup group = executor.task_group();
      for (std::uint64_t i = 0; i < std::uint64_t{workload.passes} * workload.size(); ++i) {
        const auto task = static_cast<std::uint32_t>(i % workload.size());
        producers.clear();
        for (const std::uint32_t from : workload.tasks[task].producers)
          producers.push_back(tasks[from]);
        tasks[task] = group.silent_dependent_async([&workload, task] { workload.run_task(task); },
                                                   producers.begin(), producers.end());
      }
      group.corun();
    });
  });
}

}  // namespace

Contenders taskflow() {
  return {{"Taskflow graph", Mode::kStreamed, time_build_and_run},
          {"Taskflow graph", Mode::kReplayed, time_replay},
          {"Taskflow async", Mode::kStreamed, time_async}};
}

}  // namespace tw::bench
