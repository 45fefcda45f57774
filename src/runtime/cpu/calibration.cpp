#include <tilewright/runtime.h>

#include <algorithm>
#include <numeric>
#include <string>

#include "runtime/cpu/engine.h"

namespace tw {
namespace runtime {
namespace {

constexpr int kTasks = 256;
constexpr Nanoseconds kLinger = 1000;
constexpr int kMostRounds = 31;
/// For each count of arguments. Rounds are slow on a machine that cannot spare two cores.
constexpr Nanoseconds kBudget = 200'000'000;

/// The first argument says how many there are.
void read_arguments(const Word* args, Block /*block*/) {
  [[maybe_unused]] const volatile Word sum = std::accumulate(args, args + args[0], Word{0});
}

/// Lasts long enough for the dispatcher to stage the next task.
void read_and_linger(const Word* args, Block block) {
  read_arguments(args, block);
  for (const Nanoseconds end = now() + kLinger; now() < end;) {
  }
}

std::unique_ptr<Recording> record(const KernelType& kernel, bool chained) {
  auto graph = std::make_unique<Recording>(0);
  const std::vector<Word> args(kernel.words, kernel.words);
  for (std::uint64_t task = 0; task < kTasks; ++task) {
    const TaskId previous{task - 1};
    graph->append({.name = "calibration", .kernel = &kernel, .args = args.data()},
                  {&previous, chained && task > 0 ? 1U : 0U});
  }
  graph->seal();
  return graph;
}

double time_per_task(Engine& engine, Recording& graph) {
  engine.turn()->run(&graph);  // Wakes the threads, and brings the records into their caches.
  const Nanoseconds start = now();
  engine.turn()->run(&graph);
  return static_cast<double>(now() - start) / kTasks;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

FillCalibration calibrate(int arguments) {
  const auto words = static_cast<std::uint32_t>(arguments + arguments % 2);
  const KernelType quick{read_arguments, nullptr, words};
  const KernelType lingering{read_and_linger, nullptr, words};
  const auto independent = record(quick, false);
  const auto chain = record(lingering, true);
  std::array<std::vector<double>, kFillPolicies.size()> ready;
  std::array<std::vector<double>, kFillPolicies.size()> gated;
  // The policies take turns, so that a change in the machine's state meets all of them.
  const Nanoseconds deadline = now() + kBudget;
  for (int round = 0; round == 0 || (round < kMostRounds && now() < deadline); ++round) {
    for (std::size_t i = 0; i < kFillPolicies.size(); ++i) {
      Engine engine({.workers = 1,
                     .dispatcher = Dispatcher::kDedicated,
                     .fill = kFillPolicies[i],
                     .task_slots = 1});
      ready[i].push_back(time_per_task(engine, *independent));
      gated[i].push_back(time_per_task(engine, *chain) - kLinger);
    }
  }
  FillCalibration result{arguments, {}, {}};
  for (std::size_t i = 0; i < kFillPolicies.size(); ++i) {
    result.costs[i] = {kFillPolicies[i], median(ready[i]), median(gated[i])};
  }
  const auto total = [](const FillCost& cost) { return cost.ready_ns + cost.gated_ns; };
  result.best = std::ranges::min(result.costs, {}, total).policy;
  return result;
}

}  // namespace
}  // namespace runtime

std::vector<FillCalibration> calibrate_fill(std::vector<int> argument_counts) {
  if (argument_counts.empty()) argument_counts = {2, 4, 8, 16, 32, 64};
  std::vector<FillCalibration> results;
  for (const int arguments : argument_counts) {
    if (arguments < 1 || arguments > static_cast<int>(detail::kMostWords)) {
      throw RuntimeError("cannot calibrate for " + std::to_string(arguments) +
                         " arguments: the count must be from 1 to " +
                         std::to_string(detail::kMostWords));
    }
    results.push_back(runtime::calibrate(arguments));
  }
  return results;
}

}  // namespace tw
