#include "runtime/core/dependency_tracker.h"

#include <gtest/gtest.h>
#include <tilewright/runtime_error.h>

#include <algorithm>
#include <bitset>
#include <random>

namespace tw::runtime {
namespace {

using Ids = std::vector<std::uint64_t>;

Access reads(std::size_t begin, std::size_t end) { return {begin, end - begin, 1, 0, false}; }
Access writes(std::size_t begin, std::size_t end) { return {begin, end - begin, 1, 0, true}; }

/// The graph that a tracker infers, joins included.
struct Inferred {
  std::uint64_t add(const std::vector<Access>& accesses) {
    const TaskId task = append(tracker.add(TaskId{producers.size()}, accesses));
    if (tracker.wants_joins()) {
      tracker.add_joins([this](std::span<const TaskId> joined) { return append(joined); });
    }
    return static_cast<std::uint64_t>(task);
  }
  Ids producers_of(const std::vector<Access>& accesses) { return producers[add(accesses)]; }

  TaskId append(std::span<const TaskId> tasks) {
    Ids& ids = producers.emplace_back();
    for (const TaskId task : tasks) ids.push_back(static_cast<std::uint64_t>(task));
    std::sort(ids.begin(), ids.end());
    EXPECT_EQ(std::adjacent_find(ids.begin(), ids.end()), ids.end());
    edges += ids.size();
    return TaskId{producers.size() - 1};
  }

  DependencyTracker tracker;
  std::vector<Ids> producers;
  std::size_t edges = 0;
};

TEST(DependencyTracker, OrdersTheThreeHazards) {
  Inferred graph;
  EXPECT_EQ(graph.producers_of({writes(0, 8)}), Ids{});
  EXPECT_EQ(graph.producers_of({reads(4, 12)}), Ids{0});
  EXPECT_EQ(graph.producers_of({reads(4, 12)}), Ids{0});
  EXPECT_EQ(graph.producers_of({writes(0, 6)}), (Ids{0, 1, 2}));
  EXPECT_EQ(graph.producers_of({writes(12, 16), writes(3, 3)}), Ids{});
}

TEST(DependencyTracker, ColumnBlocksAreIndependent) {
  Inferred graph;
  EXPECT_EQ(graph.producers_of({{0, 8, 4, 16, true}}), Ids{});
  EXPECT_EQ(graph.producers_of({{8, 8, 4, 16, true}}), Ids{});
  EXPECT_EQ(graph.producers_of({reads(16, 32)}), (Ids{0, 1}));
}

constexpr std::size_t kBytes = 1024;
constexpr std::size_t kTasks = 400;

Access random_access(std::mt19937_64& rng, bool mostly_wide_reads) {
  const std::size_t begin = rng() % kBytes;
  if (mostly_wide_reads) {
    if (rng() % 6 != 0) return reads(begin / 8, kBytes - rng() % 64);
    return {begin, 1, 1, 0, rng() % 2 == 0};
  }
  const std::size_t bytes = std::min(kBytes - begin, rng() % (rng() % 8 == 0 ? 400 : 12));
  const std::size_t pitch = 1 + rng() % 40;
  const std::size_t rows = std::min(rng() % 6, 1 + (kBytes - begin - bytes) / pitch);
  return {begin, bytes, rows, pitch, rng() % 2 == 0};
}

// Neither an edge too few nor one too many: both graphs must have the same transitive closure.
TEST(DependencyTracker, OrdersExactlyTheTasksThatShareAByte) {
  std::size_t joins = 0;
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    std::mt19937_64 rng(seed);
    Inferred graph;
    std::vector<std::bitset<kBytes>> read(kTasks);
    std::vector<std::bitset<kBytes>> written(kTasks);
    std::vector<std::bitset<kTasks>> expected(kTasks);
    Ids nodes;
    std::vector<std::bitset<kTasks>> ancestors;  // By node, counting the node itself.
    for (std::size_t task = 0; task < kTasks; ++task) {
      const bool wide = seed % 2 == 1;
      std::vector<Access> accesses(wide ? 1 : 1 + rng() % 3);
      for (Access& access : accesses) {
        access = random_access(rng, wide);
        if (wide && task < 8) access = {task * 2, 1, kBytes / 16, 16, true};
        for (std::size_t i = 0; i < access.rows * access.row_bytes; ++i) {
          (access.writes ? written : read)[task].set(
              access.address + i / access.row_bytes * access.pitch + i % access.row_bytes);
        }
      }
      expected[task].set(task);
      for (std::size_t other = 0; other < task; ++other) {
        if ((written[other] & (read[task] | written[task])).any() ||
            (read[other] & written[task]).any()) {
          expected[task] |= expected[other];
        }
      }
      const std::uint64_t node = graph.add(accesses);
      ancestors.resize(graph.producers.size());
      ancestors[node].set(task);
      for (std::size_t i = node; i < ancestors.size(); ++i) {
        for (const std::uint64_t producer : graph.producers[i]) ancestors[i] |= ancestors[producer];
      }
      // Retired tasks have ended, so edges from them no longer matter.
      const std::size_t retired = seed % 4 >= 2 && task > 150 ? task - 150 : 0;
      nodes.push_back(node);
      graph.tracker.retire_before(TaskId{nodes[retired]});
      ASSERT_EQ(ancestors[node] >> retired, expected[task] >> retired)
          << "seed " << seed << ", task " << task;
    }
    joins += graph.producers.size() - kTasks;
  }
  EXPECT_GT(joins, 100U);
}

TEST(DependencyTracker, EdgesGrowWithTheTasksAndNotWithTheirSquare) {
  using Step = std::vector<Access> (*)(std::size_t i, std::size_t parts);
  const auto edges = [](Step step, std::size_t parts) {
    Inferred graph;
    for (std::size_t i = 0; i < parts; ++i) graph.add({writes(i, i + 1)});
    for (std::size_t i = 0; i < 2 * parts; ++i) graph.add(step(i, parts));
    return graph.edges;
  };
  const Step read_all_then_write_each = [](std::size_t i, std::size_t parts) {
    return std::vector{i < parts ? reads(0, parts) : writes(i - parts, i - parts + 1)};
  };
  const Step read_prefixes = [](std::size_t i, std::size_t parts) {
    return std::vector{reads(0, i % parts + 1)};
  };
  const Step alternate = [](std::size_t i, std::size_t parts) {
    const std::size_t part = i * 61 % parts;
    return std::vector{i % 2 == 0 ? reads(0, parts) : writes(part, part + 1)};
  };
  for (const Step step : {read_all_then_write_each, read_prefixes, alternate}) {
    EXPECT_LT(edges(step, 4000), 7 * edges(step, 1000));  // A square would give 16 times as many.
  }
}

TEST(DependencyTracker, TiledLayersNeedFewJoins) {
  constexpr std::size_t kRows = 64;
  for (const std::size_t tiles : {24, 96}) {
    Inferred graph;
    for (std::size_t task = 0; task < 6 * tiles; ++task) {
      const std::size_t side = task / tiles % 2;
      const std::size_t from = side * kRows * tiles;
      graph.add({reads(from, from + kRows * tiles),
                 {(1 - side) * kRows * tiles + task % tiles, 1, kRows, tiles, true}});
    }
    EXPECT_LT(graph.producers.size(), 6 * tiles * (tiles == 24 ? 1.1 : 4)) << tiles << " tiles";
  }
}

TEST(DependencyTracker, ARetiredPatchworkIsMergedByARead) {
  Inferred graph;
  for (std::size_t i = 0; i < 100; ++i) graph.add({writes(i, i + 1)});
  graph.tracker.retire_before(TaskId{100});
  EXPECT_EQ(graph.producers_of({reads(0, 100)}), Ids{});
  EXPECT_EQ(graph.tracker.size(), 1U);
  EXPECT_EQ(graph.producers_of({writes(3, 4)}), Ids{100});
}

TEST(DependencyTracker, AppendingAndReadingEverythingKeepsLittle) {
  Inferred graph;
  for (std::size_t i = 0; i < 5000; ++i) {
    graph.add({writes(i, i + 1)});
    const std::uint64_t reader = graph.add({reads(0, i + 1)});
    graph.tracker.retire_before(TaskId{reader - std::min<std::uint64_t>(reader, 100)});
  }
  EXPECT_LT(graph.tracker.size(), 1000U);
}

TEST(DependencyTracker, ForgetsRetiredTasksButNotFailedOnes) {
  DependencyTracker tracker;
  for (std::uint64_t i = 0; i < 200'000; ++i) {
    tracker.add(TaskId{i}, std::array{writes(2 * i, 2 * i + 1)});
    if (i == 7) tracker.mark_failed(TaskId{i});
    tracker.retire_before(TaskId{i + 1});
  }
  EXPECT_LT(tracker.size(), 20'000U);
  const auto producers = tracker.add(TaskId{200'000}, std::array{reads(0, 400'000)});
  ASSERT_EQ(producers.size(), 1U);
  EXPECT_EQ(producers[0], TaskId{7});

  tracker.retire_before(TaskId{200'001});
  tracker.forget(10, 10);
  EXPECT_TRUE(tracker.add(TaskId{200'001}, std::array{reads(0, 100)}).empty());
}

TEST(DependencyTracker, RefusesImpossibleViews) {
  Inferred graph;
  EXPECT_THROW(graph.add({{16, ~std::size_t{0}, 1, 0, true}}), RuntimeError);
  EXPECT_THROW(graph.add({{0, 1, 3, ~std::size_t{0} / 2 + 1, true}}), RuntimeError);
  EXPECT_THROW(graph.add({writes(0, 8), {0, 1, std::size_t{1} << 40, 2, true}}), RuntimeError);
  EXPECT_EQ(graph.tracker.size(), 0U);
}

}  // namespace
}  // namespace tw::runtime
