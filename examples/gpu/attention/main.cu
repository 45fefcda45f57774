// Runs paged attention as tasks, and compares it with dense attention. Given a file name, it also
// writes a swimlane for Perfetto and `tilewright swimlane`.

#include <cstdio>

#include "step.cuh"

int main(int argc, char** argv) try {
  using namespace attention;
  if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
    std::fprintf(stderr, "usage: %s [TRACE.json]\n", argv[0]);
    return 2;
  }
  Runtime runtime;
  constexpr int kChunkPages = 8;
  const Shape shape = shape_with_tasks(1024, kChunkPages, 1);
  const Problem problem = random_problem(shape, 1);
  const Step step(problem, kChunkPages);
  const tw::cuda::TaskGraph graph = runtime.record([&] { step.submit(runtime); });
  step.poison();
  runtime.run(graph);

  const double error = worst_error(step.result(), reference(problem));
  std::printf("%zu tasks on %d workers, relative error %.1e\n",
              Step::count_tasks(shape, kChunkPages), runtime.workers(), error);
  if (argc == 2) tw::write_chrome_trace(runtime.trace(graph), argv[1]);
  return error < kTolerance ? 0 : 1;
} catch (const tw::RuntimeError& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
