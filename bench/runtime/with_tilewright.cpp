#include "contenders.h"

namespace tw::bench {
namespace {

void submit_all(Runtime& runtime, const Workload& workload) {
  const std::span cells(workload.cells);
  for (std::uint32_t task = 0; task < workload.size(); ++task) {
    const TaskShape& shape = workload.tasks[task];
    const auto kernel = [&workload, task](auto...) { workload.run_task(task); };
    const auto output = inout(cells.subspan(shape.output, 1));
    const auto input = [&](std::uint32_t i) { return in(cells.subspan(shape.first_input + i, 1)); };
    switch (shape.inputs) {
      case 0: runtime.submit("task", kernel, output); break;
      case 2: runtime.submit("task", kernel, input(0), input(1), output); break;
      case 3: runtime.submit("task", kernel, input(0), input(1), input(2), output); break;
      default:
        runtime.submit("task", kernel, in(cells.subspan(shape.first_input, shape.inputs)), output);
    }
  }
}

}  // namespace

Contender tilewright(Mode mode, const RuntimeOptions& options) {
  return {"tilewright", mode, [=](const Workload& workload, int runs) {
            Runtime runtime(options);
            if (mode == Mode::kReplayed) {
              const TaskGraph graph = runtime.record([&] { submit_all(runtime, workload); });
              return time_runs(runs, [&] { runtime.run(graph); });
            }
            return time_runs(runs, [&] {
              for (std::uint32_t i = 0; i < workload.passes; ++i) submit_all(runtime, workload);
              runtime.wait();
            });
          }};
}

}  // namespace tw::bench
