#include "runtime/cuda/listing.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bitset>

#include "random_program.h"
#include "runtime/cuda/reach.h"

namespace tw::cuda::detail {
namespace {

constexpr std::size_t kMostTasks = 1024;
using TaskSet = std::bitset<kMostTasks>;

Wiring deal_and_wire(const Recording& recording, std::uint32_t workers, std::vector<Tasks>& lists) {
  const std::vector<ListedTask> listed(recording.tasks.size());
  lists = deal_into_lists(recording, listed, workers);
  return wire_lists(recording, listed, lists);
}

/// Follows lists and gates by itself, one whole set for each task.
TEST(Wiring, PutsEachTaskAfterAllThatItDependsOn) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    std::vector<test::Word> matrix = test::random_matrix(random);
    Recorder recorder(0, 0);
    for (const test::RandomTask& task : test::random_program(random, 400)) {
      recorder.add("stir", 0, {},
                   std::array{access_of(in(task.source.in(matrix.data()))),
                              access_of(inout(task.target.in(matrix.data())))});
    }
    const Recording recording = std::move(recorder).finish();
    std::vector<Tasks> lists;
    const Wiring wiring = deal_and_wire(recording, 1 + seed % 20, lists);

    std::vector<Tasks> ringers(wiring.gates);
    std::vector<TaskSet> needed(recording.tasks.size());
    std::vector<TaskSet> ensured(recording.tasks.size());
    for (std::uint32_t task = 0; task < recording.tasks.size(); ++task) {
      for (const std::uint32_t producer : recording.tasks[task].producers)
        (needed[task] |= needed[producer])[producer] = !recording.is_join(producer);
      if (recording.is_join(task)) continue;
      const auto [gate, producers] = wiring.waits[task];
      Tasks before = producers == 0 ? Tasks() : ringers[gate];
      ASSERT_EQ(before.size(), producers);
      for (const Tasks& list : lists) {
        const auto own = std::ranges::find(list, task);
        if (own != list.end() && own != list.begin()) before.push_back(own[-1]);
      }
      for (const std::uint32_t earlier : before) (ensured[task] |= ensured[earlier]).set(earlier);
      ASSERT_TRUE((needed[task] & ~ensured[task]).none()) << "seed " << seed << ", task " << task;
      for (const std::uint32_t rung : wiring.doorbells[task]) ringers[rung].push_back(task);
    }
  }
}

TEST(Wiring, CostsALayerOneSignalForEachTaskThoughEachAlsoHasAResidual) {
  constexpr std::size_t kWidth = 132;
  constexpr std::size_t kLayers = 6;
  std::vector<float> memory((kLayers + 2) * kWidth);
  const auto layer = [&](std::size_t i) { return std::span(memory).subspan(i * kWidth, kWidth); };
  Recorder recorder(0, 0);
  for (std::size_t i = 2; i < kLayers + 2; ++i) {
    for (std::size_t column = 0; column < kWidth; ++column) {
      recorder.add("layer", 0, {},
                   std::array{access_of(in(layer(i - 1))),
                              access_of(in(layer(i - 2).subspan((column + 7) % kWidth, 1))),
                              access_of(out(layer(i).subspan(column, 1)))});
    }
  }
  std::vector<Tasks> lists;
  const Wiring wiring = deal_and_wire(std::move(recorder).finish(), kWidth, lists);
  EXPECT_EQ(wiring.gates - kFirstTaskGate, kLayers - 1);
  for (const auto& doorbells : wiring.doorbells) EXPECT_LE(doorbells.size(), 1);
  ASSERT_EQ(lists.size(), kWidth);
  for (const Tasks& list : lists) EXPECT_EQ(list.size(), kLayers);
}

TEST(Wiring, DoesNotMakeAWorkerSignalItself) {
  Recorder recorder(0, 0);
  recorder.add("left", 0, {}, {});
  recorder.add("right", 0, {}, {});
  recorder.add("both", 0, {}, {}, std::array{TaskId{0}, TaskId{1}});
  const Wiring wiring =
      wire_lists(std::move(recorder).finish(), std::vector<ListedTask>(3), {{0, 2}, {1}});
  EXPECT_EQ(wiring.waits[2].producers, 1);
  EXPECT_TRUE(wiring.doorbells[0].empty());
}

TEST(Wiring, LearnsNothingFromATaskThatMaySkipItsGate) {
  Recorder recorder(0, 0);
  recorder.add("producer", 0, {}, {});
  for (const char* name : {"first consumer", "second consumer"})
    recorder.add(name, 0, {}, {}, std::array{TaskId{0}});
  const Recording recording = std::move(recorder).finish();
  std::vector<ListedTask> listed(3);
  EXPECT_EQ(wire_lists(recording, listed, {{0}, {1, 2}}).waits[2].producers, 0);
  listed[1].may_skip_gate = true;
  EXPECT_EQ(wire_lists(recording, listed, {{0}, {1, 2}}).waits[2].producers, 1);
}

TEST(Dealing, KeepsAChainOnOneWorkerAndBalancesByCost) {
  Recorder recorder(0, 0);
  recorder.add("long", 0, {}, {});
  for (std::uint64_t i = 1; i < 5; ++i)
    recorder.add("short", 0, {}, {}, i == 1 ? std::vector<TaskId>() : std::vector{TaskId{i - 1}});
  recorder.add("free", 0, {}, {});
  std::vector<ListedTask> listed(6, {.cost_ns = 1000});
  listed[0].cost_ns = 5000;
  EXPECT_EQ(deal_into_lists(std::move(recorder).finish(), listed, 2),
            (std::vector<Tasks>{{0}, {1, 2, 3, 4, 5}}));
}

TEST(Reach, TakesAnotherGpusMemoryOnlyWithPeerAccess) {
  using enum Whereabouts::Kind;
  EXPECT_FALSE(why_unreachable({kDevice, 1, true}, 0, false));
  EXPECT_FALSE(why_unreachable({kPageable, -2, false}, 0, true));
  EXPECT_TRUE(why_unreachable({kPageable, -2, false}, 0, false));
  EXPECT_TRUE(why_unreachable({kPinned, 0, false}, 0, false));
  for (const bool reaches_host_memory : {false, true}) {
    EXPECT_NE(why_unreachable({kDevice, 1, false}, 0, reaches_host_memory)
                  .value_or("")
                  .find("the memory of device 1"),
              std::string::npos);
  }
}

}  // namespace
}  // namespace tw::cuda::detail
