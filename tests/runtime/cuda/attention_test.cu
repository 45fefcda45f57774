#include "attention/step.cuh"
#include "device_test.cuh"

namespace tw::cuda::test {
namespace {

void compare(const attention::Shape& shape, int chunk_pages, const RuntimeOptions& options = {}) {
  const attention::Problem problem = attention::random_problem(shape, chunk_pages);
  const attention::Step step(problem, chunk_pages);
  attention::Runtime runtime(options);
  step.poison();
  step.submit(runtime);
  runtime.wait();
  const double error = attention::worst_error(step.result(), attention::reference(problem));
  if (error < attention::kTolerance) return;
  throw std::logic_error("error " + std::to_string(error) + " with groups of " +
                         std::to_string(shape.group) + " and chunks of " +
                         std::to_string(chunk_pages) + " pages");
}

DEVICE_TEST(attention_is_right_at_the_edges_of_pages_chunks_and_groups) {
  for (const int group : {1, 3, 8, 12}) {
    for (const int chunk_pages : {1, 3, 8, 21}) {
      compare({2, group, {1, 15, 16, 17, 127, 128, 129, 700}}, chunk_pages);
    }
  }
}

DEVICE_TEST(attention_is_right_under_each_policy_and_with_few_workers) {
  if (under_sanitizer()) return;
  for (const FillPolicy policy : kFillPolicies) {
    for (const int workers : {0, 50}) {
      compare(attention::shape_with_tasks(1024, 4, workers), 4,
              {.workers = workers, .fill = policy});
    }
  }
}

}  // namespace
}  // namespace tw::cuda::test
