// What only real threads show. scripts/test also runs these under ThreadSanitizer.

#include <sched.h>

#include <ctime>

#include "checks.h"
#include "runtime/cpu/core_exclusion.h"

namespace tw::test {
namespace {

using namespace std::chrono_literals;

constexpr std::array kDispatchers{Dispatcher::kWorkers, Dispatcher::kDedicated};

struct RuntimeWithTemporaries : Runtime {
  using Runtime::Runtime;
  template <class Use>
  void with_temporary(std::size_t cells, const Use& use) {
    use(Scope(*this).allocate<RandomProgram::Cell>(cells));
  }
};

void check_random_programs(std::uint64_t first_seed, std::uint64_t count) {
  for (std::uint64_t seed = first_seed; seed < first_seed + count; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const RuntimeOptions options = random_options(seed);
    RuntimeWithTemporaries runtime(options);
    RandomProgram program(seed, 300, seed % 3 == 0);
    if (seed % 2 == 0) program.meanwhile = [] { std::this_thread::yield(); };
    check_against_serial_order(runtime, program);
    if (options.swimlane) check_swimlane(runtime.take_swimlane());
    if (testing::Test::HasFailure()) return;
  }
}

TEST(Threads, RandomProgramsEqualSerialExecution) { check_random_programs(0, 60); }

TEST(Threads, OneCoreIsEnough) {
  // A thread of its own, so that the other tests keep their cores.
  std::thread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(Runtime().workers(), 1);
    check_random_programs(1000, 12);
  }).join();
}

TEST(Threads, ResultsHoldWhileOtherThreadsTakeTheCores) {
  std::vector<std::jthread> rivals;
  for (int i = 0; i < std::min(4, Runtime().workers()); ++i) {
    rivals.emplace_back([](const std::stop_token& stop) {
      while (!stop.stop_requested()) continue;
    });
  }
  // Long enough for the helper to lose its core, rest and work in bursts.
  Runtime runtime({.workers = 2});
  std::array<std::uint64_t, 4> found{1, 2, 3, 4};
  std::array<std::uint64_t, 4> wanted = found;
  const auto mix = [](std::span<const std::uint64_t> other, std::span<std::uint64_t> own) {
    std::uint64_t value = own[0] ^ other[0];
    for (int i = 0; i < 10'000; ++i) value = value * 6364136223846793005 + (value >> 31);
    own[0] = value;
  };
  for (int i = 0; i < 8'000; ++i) {
    const auto cell = [i](auto& cells, int shift) { return std::span(&cells[(i + shift) % 4], 1); };
    runtime.submit("mix", mix, in(cell(found, 2)), inout(cell(found, 0)));
    if (i % 400 == 0) runtime.wait();
  }
  runtime.wait();
  for (int i = 0; i < 8'000; ++i) mix({&wanted[(i + 2) % 4], 1}, {&wanted[i % 4], 1});
  EXPECT_EQ(found, wanted);
}

TEST(Threads, AnExcludedCoreIsGivenBack) {
  std::thread([] {
    const auto cores = [] {
      cpu_set_t set{};
      sched_getaffinity(0, sizeof set, &set);
      return CPU_COUNT(&set);
    };
    const int all = cores();
    const int core = sched_getcpu();
    {
      const runtime::CoreExclusion apart(core);
      EXPECT_EQ(cores(), std::max(1, all - 1));
      EXPECT_EQ(sched_getcpu() == core, all == 1);
    }
    EXPECT_EQ(cores(), all);
  }).join();
}

TEST(Threads, AGatedWorkerPrefetchesUntilTheKernelHasNoMore) {
  struct Consumer {
    std::atomic<std::uint32_t>* steps;
    void operator()() const {}
    bool prefetch(PrefetchStep step) const noexcept {
      EXPECT_LT(step.index, 3);
      *steps |= 1U << step.index;
      return step.index < 2;
    }
  };
  if (Runtime().workers() < 2) GTEST_SKIP() << "gating needs two cores";
  for (const bool gating : {true, false}) {
    Runtime runtime({.workers = 2, .gating = gating});
    std::atomic<std::uint32_t> steps = 0;
    const TaskGraph graph = runtime.record([&] {
      // The worker that ends the shorter producer waits at a consumer's gate for the longer. An
      // only consumer would not be staged.
      const TaskId longer = runtime.submit("longer", [] { std::this_thread::sleep_for(2ms); });
      const TaskId shorter = runtime.submit("shorter", [] { std::this_thread::sleep_for(1ms); });
      for (int i = 0; i < 2; ++i) runtime.submit("use", Consumer{&steps}, after(longer, shorter));
    });
    const std::uint32_t all_steps = 0b111;
    for (int run = 0; run < (gating ? 2'000 : 20) && steps != all_steps; ++run) runtime.run(graph);
    EXPECT_EQ(steps, gating ? all_steps : 0);
  }
}

/// Submits tasks that end only if all of them run at once.
void submit_meeting(Runtime& runtime, std::atomic<int>& present, int count) {
  const auto attend = [&present, count](auto...) {
    ++present;
    EXPECT_TRUE(eventually([&] { return present >= count; }));
  };
  for (int i = 0; i < count; ++i) runtime.submit("attend", attend);
}

TEST(Threads, EveryWorkerWakesForWork) {
  for (const Dispatcher dispatcher : kDispatchers) {
    Runtime runtime({.workers = 6, .dispatcher = dispatcher});
    std::atomic<int> present = 0;
    const TaskGraph graph = runtime.record([&] { submit_meeting(runtime, present, 6); });
    for (int round = 0; round < 6; ++round) {
      std::this_thread::sleep_for(round * 1ms);
      present = 0;
      round % 2 == 0 ? submit_meeting(runtime, present, 6) : runtime.run(graph);
      runtime.wait();
      EXPECT_EQ(present, 6);
    }
  }
}

TEST(Threads, HelpersComeBackAfterTinyTasks) {
  Runtime runtime({.workers = 2});
  for (int i = 0; i < 20'000; ++i) runtime.submit("tiny", [] {});
  std::atomic<int> present = 0;
  submit_meeting(runtime, present, 2);
  runtime.wait();
  EXPECT_EQ(present, 2);
}

TEST(Threads, ColumnBlocksAndTheBlocksOfOneTaskRunAtOnce) {
  Runtime runtime({.workers = 2});
  std::atomic<int> present = 0;
  const auto meet = [&](auto...) {
    const int round = present++ / 2;
    EXPECT_TRUE(eventually([&] { return present >= 2 * round + 2; }));
  };
  std::vector<float> values(64);
  const View2D matrix{values.data(), 8, 8, 8};
  runtime.submit("left", meet, out(matrix.block(0, 0, 8, 4)));
  runtime.submit("right", meet, out(matrix.block(0, 4, 8, 4)));
  runtime.submit("both", meet, blocks(2), in(matrix));
  runtime.wait();
  EXPECT_EQ(present, 4);
}

TEST(Threads, TasksStartBeforeWait) {
  for (const Dispatcher dispatcher : kDispatchers) {
    std::atomic<bool> ran = false;
    Runtime runtime({.workers = 2, .dispatcher = dispatcher});
    std::this_thread::sleep_for(5ms);
    runtime.submit("flag", [&] { ran = true; });
    EXPECT_TRUE(eventually([&] { return ran.load(); }));
  }
}

// Processor time, unlike elapsed time, does not grow when the machine is busy.
TEST(Threads, IdleWorkersSleepBesideALongTask) {
  for (const Dispatcher dispatcher : kDispatchers) {
    Runtime runtime({.workers = 3, .dispatcher = dispatcher});
    const std::clock_t before = std::clock();
    const TaskId slow = runtime.submit("slow", [] { std::this_thread::sleep_for(200ms); });
    const TaskId quick = runtime.submit("quick", [] { std::this_thread::sleep_for(5ms); });
    for (int i = 0; i < 3; ++i)
      runtime.submit(
          "may be gated", [] {}, after(slow, quick));
    runtime.wait();
    std::this_thread::sleep_for(100ms);
    EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 20);
  }
}

TEST(Threads, ARuntimeCanBeUsedInsideAnotherOnesTask) {
  Runtime outer({.workers = 2});
  int value = 0;
  outer.submit("outer", [&] {
    Runtime inner({.workers = 2});
    inner.submit("inner", [&] { value = 7; });
    inner.wait();
  });
  outer.wait();
  EXPECT_EQ(value, 7);
}

}  // namespace
}  // namespace tw::test
