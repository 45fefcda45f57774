#include "contenders.h"

namespace tw::bench {
namespace {

void submit_all(const Workload* workload) {
  [[maybe_unused]] const Cell* cells = workload->cells.data();
  for (std::uint32_t task = 0; task < workload->size(); ++task) {
    [[maybe_unused]] const TaskShape& shape = workload->tasks[task];
    // clang-format off
#pragma omp task firstprivate(workload, task) depend(inout: cells[shape.output]) \
    depend(iterator(std::uint32_t i = 0 : shape.inputs), in: cells[shape.first_input + i])
    // clang-format on
    workload->run_task(task);
  }
}

Samples time_depend(const Workload& workload, int runs) {
  Samples samples;
#pragma omp parallel num_threads(kThreads)
#pragma omp single
  samples = time_runs(runs, [&] {
    for (std::uint32_t i = 0; i < workload.passes; ++i) submit_all(&workload);
#pragma omp taskwait
  });
  return samples;
}

}  // namespace

Contenders openmp() { return {{"OpenMP depend", Mode::kStreamed, time_depend}}; }

}  // namespace tw::bench
