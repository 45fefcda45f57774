#include <gmock/gmock.h>

#include "report/cpu_advice.h"

namespace tw::report {
namespace {

using testing::ElementsAre;

SwimlaneRecord block(std::uint64_t task, std::string name, std::uint32_t core, std::int64_t started,
                     std::int64_t finished, std::vector<TaskId> producers = {}) {
  return {TaskId{task}, std::move(name), 0,       core,    false,    0,
          started,      started,         started, started, finished, std::move(producers)};
}

std::vector<std::string> advice_on(const Swimlane& swimlane, double run_seconds = 0) {
  std::vector<std::string> ids;
  for (const Json& advice : ranked(advise(break_down(swimlane), swimlane.cores, run_seconds)))
    ids.push_back(advice["id"]);
  return ids;
}

/// Each task takes `length`, and starts `gap` after the one before it on its core.
Swimlane grid(std::uint32_t cores, bool chained, std::int64_t length, std::int64_t gap) {
  Swimlane swimlane{cores, {}};
  for (std::uint64_t task = 0; task < 24; ++task) {
    const auto start = static_cast<std::int64_t>(chained ? task : task / cores) * (length + gap);
    swimlane.records.push_back(
        block(task, "k" + std::to_string(task % 3), task % cores, start, start + length));
    if (chained && task > 0) swimlane.records.back().producers = {TaskId{task - 1}};
  }
  return swimlane;
}

TEST(CpuBreakdown, MatchesARunWorkedOutOnPaper) {
  const CpuBreakdown found =
      break_down({3,
                  {block(0, "gemm /layer.9/fc1/MatMul", 0, 0, 100),
                   block(1, "gemm /layer.10/fc1/MatMul", 1, 0, 40),
                   block(2, "add /layer.9/fc2/a b", 1, 100, 130, {TaskId{0}}),
                   block(3, "(join)", 1, 130, 135, {TaskId{1}})}});
  ASSERT_EQ(found.operators.size(), 3);
  const CpuBreakdown::Operator& gemm = found.operators[0];
  EXPECT_EQ(gemm.name, "/layer.*/fc1/MatMul");
  EXPECT_EQ(gemm.layers, 2);
  EXPECT_EQ(gemm.busy, 140);
  EXPECT_EQ(gemm.path, 100);
  EXPECT_DOUBLE_EQ(gemm.idle, 40 * 1 + 60 * 2);
  EXPECT_EQ(found.operators[1].name, "/layer.9/fc2/a b");
  EXPECT_EQ(found.operators[2].name, "(join)");
  EXPECT_EQ(found.busy, 175);
  EXPECT_EQ(found.longest_chain, 130);  // The join waited for its core, not for task 2.
}

TEST(CpuAdvice, FollowsWhatBoundedTheRun) {
  EXPECT_THAT(advice_on(grid(2, false, 1000, 0)), ElementsAre("threads"));
  EXPECT_THAT(advice_on(grid(2, true, 1000, 0)), ElementsAre("serial"));
  EXPECT_THAT(advice_on(grid(2, true, 100, 900)), ElementsAre("one-thread", "serial"));
  EXPECT_THAT(advice_on(grid(1, true, 100, 900)), ElementsAre("overhead"));
  EXPECT_THAT(advice_on(grid(1, true, 1000, 0), 24e-6), ElementsAre());
  EXPECT_THAT(advice_on(grid(1, true, 1000, 0), 12e-6), ElementsAre("recording"));
  EXPECT_THAT(advice_on({1, {block(0, "gemm a", 0, 0, 100)}}), ElementsAre("kernel"));
  EXPECT_THAT(advice_on({2, {}}), ElementsAre());
}

}  // namespace
}  // namespace tw::report
