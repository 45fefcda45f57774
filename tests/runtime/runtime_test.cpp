// The public interface, one promise at a time.

#include <numeric>

#include "checks.h"

namespace tw::test {
namespace {

void add_one(std::span<int> values) {
  for (int& value : values) ++value;
}
void fail(std::span<int> /*values*/) { throw std::logic_error("broken"); }

TEST(Runtime, PassesEveryKindOfArgument) {
  struct Odd {
    std::array<char, 11> text;
  };
  std::array<int, 6> values{1, 2, 3, 4, 5, 6};
  std::string seen;
  for (const FillPolicy fill : kFillPolicies) {
    Runtime runtime({.workers = 2, .fill = fill});
    runtime.submit(
        std::string("a name that does not outlive the call"),
        [&](char c, std::span<const int, 6> all, Odd odd, View2D<int> view, Block block, double d,
            const char* text) {
          seen = c + std::to_string(all[5] + view(1, 1) + block.count) + odd.text.data() + text;
          EXPECT_EQ(d, 0.5);
        },
        'x', in(std::span(values)), after(), Odd{"0123456789"},
        inout(View2D{values.data(), 2, 2, 3}), blocks(1), 0.5, "!");
    runtime.wait();
    EXPECT_EQ(std::exchange(seen, ""), "x120123456789!");
  }
}

TEST(Runtime, TakesTheLargestArgumentsThroughTheSmallestRing) {
  Runtime runtime({.workers = 2, .task_slots = 1});
  static int sum;
  sum = 0;
  std::array<int, 1024> large{};
  for (int i = 0; i < 10; ++i) {
    large.back() = i;
    runtime.submit(
        "large", [](const std::array<int, 1024>& copy) { sum += copy.back(); }, large);
    runtime.submit(
        "small", [](int value) { sum += value; }, 1);
  }
  runtime.wait();
  EXPECT_EQ(sum, 55);
}

TEST(Runtime, DestroysKernelsWhetherOrNotTheyRan) {
  Runtime runtime({.workers = 2});
  const auto owned = std::make_shared<int>();
  std::vector<int> x(1);
  runtime.submit("move-only", [owned, unique = std::make_unique<int>()] {});
  runtime.submit(
      "no blocks", [owned](Block) { ADD_FAILURE(); }, blocks(0));
  runtime.submit("fail", fail, out(std::span(x)));
  runtime.submit(
      "cancelled", [owned](auto) { ADD_FAILURE(); }, in(std::span(x)));
  EXPECT_THROW(runtime.submit(
                   "refused", [owned] {}, after(TaskId{99})),
               RuntimeError);
  EXPECT_THROW(runtime.wait(), std::logic_error);
  EXPECT_EQ(owned.use_count(), 1);

  TaskGraph graph = runtime.record([&] { runtime.submit("kept", [owned] {}); });
  runtime.run(graph);
  EXPECT_EQ(owned.use_count(), 2);
  graph = {};
  EXPECT_EQ(owned.use_count(), 1);
  runtime.run(graph);
}

TEST(Runtime, AFailureCancelsDependentsSubmittedLongAfterIt) {
  Runtime runtime({.workers = 2, .task_slots = 4});
  std::vector<int> x(1);
  std::vector<int> others(40'000);
  const TaskId failed = runtime.submit("fail", fail, out(std::span(x)));
  for (int& other : others) runtime.submit("other", add_one, inout(std::span(&other, 1)));
  runtime.submit("inferred", add_one, inout(std::span(x)));
  runtime.submit("explicit", add_one, inout(std::span(others)), after(failed));
  EXPECT_EQ(error_of([&] { runtime.wait(); }), "broken");
  EXPECT_EQ(x[0], 0);
  EXPECT_EQ(others, std::vector<int>(others.size(), 1));

  runtime.submit("afterwards", add_one, inout(std::span(x)), after(failed));
  runtime.wait();
  EXPECT_EQ(x[0], 1);
}

TEST(Runtime, ManyWritersThenManyReadersGoThroughJoins) {
  std::vector<int> parts(600);
  std::vector<int> sums(600);
  Runtime runtime({.workers = 2, .swimlane = true, .task_slots = 700});
  const auto submit = [&] {
    for (int& part : parts) runtime.submit("part", add_one, inout(std::span(&part, 1)));
    for (int& sum : sums) {
      runtime.submit(
          "sum", [&sum](auto all) { sum = std::accumulate(all.begin(), all.end(), 0); },
          in(std::span(parts)));
    }
  };
  submit();
  submit();
  runtime.wait();
  EXPECT_EQ(sums, std::vector<int>(600, 1200));
  runtime.run(runtime.record([&] { submit(), submit(); }));
  EXPECT_EQ(sums, std::vector<int>(600, 2400));

  std::size_t edges = 0;
  for (const SwimlaneRecord& record : runtime.take_swimlane().records)
    edges += record.producers.size();
  EXPECT_LT(edges, 600U * 600);  // Without joins, a replay alone has three times as many.
}

TEST(Runtime, RefusesCallsFromItsOwnTasks) {
  for (const Dispatcher dispatcher : {Dispatcher::kWorkers, Dispatcher::kDedicated}) {
    Runtime runtime({.workers = 1, .dispatcher = dispatcher});
    const std::vector<std::function<void()>> calls{
        [&] { runtime.submit("inner", [] {}); }, [&] { runtime.wait(); },
        [&] { runtime.record([] {}); }, [&] { const Scope scope(runtime); }};
    for (const auto& call : calls) {
      runtime.submit("outer", call);
      EXPECT_THAT([&] { runtime.wait(); }, refused_with("inside one of its own tasks"));
    }
  }
}

TEST(Runtime, RefusesBadSettingsAndRequestsByName) {
  EXPECT_THAT([] { Runtime({.workers = -1}); }, refused_with("workers is -1"));
  EXPECT_THAT([] { Runtime({.task_slots = 0}); }, refused_with("task_slots is 0"));
  EXPECT_THAT([] { Runtime().take_swimlane(); }, refused_with("RuntimeOptions::swimlane"));
  EXPECT_THAT([] { calibrate_fill({0}); }, refused_with("0 arguments"));
  Runtime runtime({.workers = 1});
  EXPECT_THAT(
      [&] {
        runtime.submit(
            "big", [](Block) {}, blocks(-1));
      },
      refused_with("task 'big'"));
  char byte = 0;
  EXPECT_THAT(
      [&] {
        runtime.submit(
            "tall", [](auto) {}, in(View2D{&byte, 1 << 30, 1, 2}));
      },
      refused_with("task 'tall': a strided view"));
}

TEST(Graph, RunsOnlyWhenAskedAndAfterWhatWasStreamed) {
  std::vector<int> x{1};
  const auto twice = [](std::span<int> values) { values[0] *= 2; };
  const TaskGraph graph = [&] {
    Runtime gone({.workers = 1});
    return gone.record([&] { gone.submit("twice", twice, inout(std::span(x))); });
  }();
  EXPECT_EQ(x[0], 1);
  Runtime runtime({.workers = 2});
  runtime.submit("add", add_one, inout(std::span(x)));
  runtime.run(graph);
  EXPECT_EQ(x[0], 4);
}

TEST(Graph, KeepsAMutableKernelsState) {
  Runtime runtime({.workers = 1});
  int seen = 0;
  const TaskGraph graph = runtime.record(
      [&] { runtime.submit("count", [&seen, runs = 0]() mutable { seen = ++runs; }); });
  runtime.run(graph);
  runtime.run(graph);
  EXPECT_EQ(seen, 2);
}

TEST(Graph, RunsMoreReadyTasksThanAQueueHolds) {
  std::vector<int> x(5000);
  Runtime runtime({.workers = 2, .task_slots = 8});
  runtime.run(runtime.record([&] {
    runtime.submit("all", add_one, inout(std::span(x)));
    for (int& each : x) runtime.submit("each", add_one, inout(std::span(&each, 1)));
  }));
  EXPECT_EQ(x, std::vector<int>(5000, 2));
}

TEST(Graph, RefusesMisuseAndStaysUsable) {
  Runtime runtime({.workers = 2});
  TaskId foreign{};
  const TaskGraph graph = runtime.record([&] { foreign = runtime.submit("one", [] {}); });
  const auto recording = [&](const std::function<void()>& body) {
    return [&, body] { runtime.record(body); };
  };
  const auto follow = [&] {
    runtime.submit("first", [] {});
    runtime.submit(
        "second", [] {}, after(foreign));
  };
  EXPECT_THAT(recording([&] { runtime.wait(); }),
              refused_with("wait cannot be called inside record"));
  EXPECT_THAT(recording([&] { runtime.run(graph); }), refused_with("run cannot"));
  EXPECT_THAT(recording(recording([] {})), refused_with("record cannot"));
  EXPECT_THAT(recording(follow), refused_with("not part of this recording"));
  EXPECT_THAT(follow, refused_with("was recorded"));
  Scope outside(runtime);
  EXPECT_THAT(recording([&] { outside.allocate<int>(1); }), refused_with("same recording"));

  TaskGraph reentrant;
  reentrant = runtime.record(
      [&] { runtime.submit("again", [&] { Runtime({.workers = 1}).run(reentrant); }); });
  EXPECT_THAT([&] { runtime.run(reentrant); }, refused_with("running already"));
  runtime.run(graph);
}

TEST(Scope, ADrainedRingTakesARequestOfItsFullSize) {
  Runtime runtime({.workers = 2, .temporary_bytes = 1000});
  for (const std::size_t bytes : {100, 1000, 333, 1, 1000, 1000}) {
    Scope scope(runtime);
    const std::span memory = scope.allocate<char>(bytes);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(memory.data()) % 64, 0U);
    runtime.submit(
        "fill", [](std::span<char> all) { std::ranges::fill(all, 1); }, out(memory));
  }
}

TEST(Scope, ImpossibleRequestsNameTheSetting) {
  Runtime runtime({.workers = 2, .temporary_bytes = 1024});
  const auto names_it = refused_with("RuntimeOptions::temporary_bytes is 1024");
  Scope scope(runtime);
  EXPECT_THAT([&] { scope.allocate<char>(1025); }, names_it);
  EXPECT_THAT([&] { scope.allocate<int>((std::size_t{1} << 62) + 1); }, names_it);
  scope.allocate<char>(600);
  EXPECT_THAT([&] { Scope(runtime).allocate<char>(600); }, names_it);
  EXPECT_EQ(scope.allocate<char>(384).size(), 384U);

  Runtime greedy({.workers = 1, .temporary_bytes = ~std::size_t{0}});
  EXPECT_THAT([&] { Scope(greedy).allocate<char>(1); }, refused_with("temporary_bytes"));
}

TEST(Scope, InnerScopesCycleAroundAnOuterOne) {
  Runtime runtime({.workers = 2, .temporary_bytes = 256});
  int result = 0;
  const auto submit = [&] {
    Scope outer(runtime);
    const std::span total = outer.allocate<int>(1);
    runtime.submit(
        "zero", [](auto sum) { sum[0] = 0; }, out(total));
    for (int i = 1; i <= 100; ++i) {
      Scope inner(runtime);
      const std::span term = inner.allocate<int>(1 + i % 30);
      runtime.submit(
          "term", [i](auto to) { to[0] = i; }, out(term));
      runtime.submit(
          "add", [](auto from, auto sum) { sum[0] += from[0]; }, in(term), inout(total));
    }
    runtime.submit(
        "result", [&](auto sum) { result += sum[0]; }, in(total));
  };
  submit();
  runtime.run(runtime.record(submit));
  EXPECT_EQ(result, 2 * 5050);
}

TEST(Scope, ReusedMemoryDoesNotInheritAFailure) {
  Runtime runtime({.workers = 2, .temporary_bytes = 64});
  bool ran = false;
  runtime.submit("fail", fail, out(Scope(runtime).allocate<int>(16)));
  runtime.submit(
      "unrelated", [&](auto) { ran = true; }, out(Scope(runtime).allocate<int>(16)));
  EXPECT_THROW(runtime.wait(), std::logic_error);
  EXPECT_TRUE(ran);
}

TEST(Swimlane, ListsTasksAcrossStreamsAndReplays) {
  Runtime runtime({.workers = 2, .swimlane = true});
  const auto submit = [&] {
    runtime.submit(
        "second", [](Block) {}, blocks(2), after(runtime.submit("first", [] {})));
  };
  const TaskGraph graph = runtime.record(submit);
  for (int take = 0; take < 2; ++take) {
    submit();
    runtime.run(graph);
    submit();
    std::string listing;
    for (const SwimlaneRecord& record : runtime.take_swimlane().records) {
      listing += record.name[0] + std::to_string(static_cast<int>(record.task));
      for (const TaskId producer : record.producers)
        listing += '<' + std::to_string(static_cast<int>(producer));
      listing += ' ';
    }
    EXPECT_EQ(listing, "f0 s1<0 s1 f2 s3<2 s3 f4 s5<4 s5 ");
  }
  EXPECT_TRUE(runtime.take_swimlane().records.empty());
}

TEST(Calibration, NamesThePolicyWithTheLeastCost) {
  const std::vector<FillCalibration> results = calibrate_fill({3});
  ASSERT_EQ(results.size(), 1U);
  EXPECT_EQ(results[0].arguments, 3);
  const FillCost best = results[0].costs[static_cast<int>(results[0].best)];
  for (const FillCost& cost : results[0].costs) {
    EXPECT_GT(std::min(cost.ready_ns, cost.gated_ns), 0);
    EXPECT_LE(best.ready_ns + best.gated_ns, cost.ready_ns + cost.gated_ns);
  }
}

}  // namespace
}  // namespace tw::test
