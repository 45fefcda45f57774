#include <gtest/gtest.h>
#include <tilewright/runtime_error.h>

#include "runtime/cuda/image.h"
#include "runtime/cuda/stall.h"
#include "runtime/cuda/timeline.h"

namespace tw::cuda::detail {
namespace {

using Tasks = std::vector<std::uint32_t>;

/// Task i is named by the i-th letter, and has `producers[i]`.
Recording graph_of(const std::vector<Tasks>& producers) {
  Recorder recorder(0, 0);
  for (const Tasks& earlier : producers) {
    std::vector<TaskId> after;
    for (const std::uint32_t task : earlier) after.push_back(TaskId{task});
    recorder.add(std::string(1, 'a' + recorder.next_id() % 26), 0, {}, {}, after);
  }
  return std::move(recorder).finish();
}

Recording stencil(std::uint32_t width, std::uint32_t steps) {
  std::vector<Tasks> producers(width);
  for (std::uint32_t task = width; task < width * steps; ++task) {
    Tasks& above = producers.emplace_back(Tasks{task - width});
    if (task % width > 0) above.push_back(task - width - 1);
    if (task % width < width - 1) above.push_back(task - width + 1);
  }
  return graph_of(producers);
}

TEST(Recorder, LeavesOtherGraphsTasksToTheStreamAndRefusesFutureOnes) {
  Recorder recorder(10, 0);
  EXPECT_EQ(recorder.add("first", 0, {}, {}), TaskId{10});
  EXPECT_THROW(recorder.add("early", 0, {}, {}, std::array{TaskId{11}}), RuntimeError);
  EXPECT_EQ(recorder.add("second", 0, {}, {}, std::array{TaskId{3}, TaskId{10}}), TaskId{11});
  EXPECT_EQ(std::move(recorder).finish().tasks[1].producers, Tasks{0});
}

TEST(Recorder, JoinsKeepAllToAllLinear) {
  constexpr std::size_t kEach = 1000;
  Recorder recorder(0, 0);
  for (std::size_t i = 0; i < kEach; ++i) {
    recorder.add("write", 0, {}, std::array{Access{i, 1, 1, 0, true}});
  }
  for (std::size_t i = 0; i < kEach; ++i) {
    recorder.add("read", 0, {}, std::array{Access{0, kEach, 1, 0, false}});
  }
  std::size_t edges = 0;
  for (const RecordedTask& task : std::move(recorder).finish().tasks)
    edges += task.producers.size();
  EXPECT_LT(edges, 100 * kEach);
}

TEST(Strands, InterleavedChainsStayWholeOnFewerWorkers) {
  const Recording chains = graph_of({{}, {}, {}, {0}, {1}, {2}, {0, 3}, {4}, {5}});
  EXPECT_EQ(cut_into_strands(chains, 1), (std::vector<Strand>{{0, 3, 6}, {1, 4, 7}, {2, 5, 8}}));
}

TEST(Strands, AFanInFollowsItsLongestProducer) {
  const Recording fan = graph_of({{}, {}, {1}, {0, 2}});
  EXPECT_EQ(cut_into_strands(fan, 2), (std::vector<Strand>{{0}, {1, 2, 3}}));
}

TEST(Strands, ReadyWorkComesBeforeWorkThatWasSubmittedEarlier) {
  const Recording fan = graph_of({{}, {0}, {0}, {}});
  EXPECT_EQ(cut_into_strands(fan, 2), (std::vector<Strand>{{0, 1}, {3}, {2}}));
}

TEST(Strands, AStencilHasOneForEachColumnOnlyIfEachHasAWorker) {
  EXPECT_EQ(cut_into_strands(stencil(3, 3), 3),
            (std::vector<Strand>{{0, 3, 6}, {1, 4, 7}, {2, 5, 8}}));
  EXPECT_GT(cut_into_strands(stencil(8, 3), 3).size(), 16U);
}

TEST(Image, KeepsOnlyTheDoorbellsThatStrandsDoNotImply) {
  // c and d both read what a and b wrote.
  const Recording recording = graph_of({{}, {0}, {0, 1}, {0, 1, 2}});
  const Image image = lay_out(recording, {{0, 1}, {2, 3}});
  ASSERT_EQ(image.task_at, (Tasks{0, 2, 1, 3}));
  Tasks producers;
  Tasks consumers;
  for (const TaskHeader& header : image.headers) {
    producers.push_back(header.producers);
    consumers.push_back(header.consumers);
  }
  EXPECT_EQ(producers, (Tasks{0, 1, 0, 0}));
  EXPECT_EQ(consumers, (Tasks{0, 0, 1, 0}));
  EXPECT_EQ(image.headers[2].inline_consumers[0], 1U);
}

TEST(Image, AHeaderSaysWhichOfTheNextTasksAreGated) {
  const Recording recording = graph_of({{}, {}, {0}, {1, 2}, {3}});
  const TaskHeader first = lay_out(recording, {{0, 2, 3, 4}, {1}}).headers[0];
  EXPECT_EQ(first.next, 2U);
  EXPECT_EQ(first.remaining, 3U);
  EXPECT_EQ(first.gated_ahead, 0b010U);
}

TEST(Stall, NamesTheUnfinishedProducerAndTheTaskBehindIt) {
  const Recording recording = graph_of({{}, {}, {1}, {0, 2}, {}});
  const std::chrono::milliseconds limit(5);
  const std::string advice = ". If that is expected, raise the option 'timeout'";
  EXPECT_EQ(describe({{3, 2, 1, 4}, 0, limit}, recording),
            "task 3 'd' waited over 5 ms for task 2 'c'; still running: task 1 'b'" + advice);
  EXPECT_EQ(describe({{3, std::nullopt}, 0, limit}, recording),
            "task 3 'd' waited over 5 ms for one of task 0 'a', task 2 'c'" + advice);
  EXPECT_EQ(describe({{3, 4, 1}, std::nullopt, limit}, recording),
            "no task started for 5 ms; still running: task 1 'b', task 4 'e'" + advice);
}

TEST(Timeline, PlacesTasksByTheClockAndMeasuresThemInCycles) {
  // Worker 1 counts two cycles a nanosecond. Task c seems to end after b is received.
  const std::vector<Stamps> stamps{{5'000'100, 7000, 7200, 7200, 7240, 9000, 0, 0},
                                   {5'100'100, 0, 200'200, 200'600, 200'660, 200'800, 1, 1},
                                   {5'000'100, 0, 200, 200, 220, 200'240, 1, 0}};
  const Swimlane lanes = to_swimlane(graph_of({{}, {0}, {}}), stamps, 2, 1.0);
  const SwimlaneRecord& b = lanes.records[1];
  EXPECT_EQ((std::array{b.dispatched, b.received, b.released, b.started, b.finished}),
            (std::array<std::int64_t, 5>{0, 100'100, 100'300, 100'330, 100'400}));
  EXPECT_TRUE(b.gated && b.core == 1 && b.name == "b" && b.producers == std::vector{TaskId{0}});
  EXPECT_EQ(lanes.records[0].finished, 1000);
  EXPECT_EQ(lanes.records[2].finished, b.received);
}

}  // namespace
}  // namespace tw::cuda::detail
