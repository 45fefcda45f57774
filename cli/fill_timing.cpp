#include "fill_timing.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <vector>

namespace tw::cli {
namespace {

using trace::Distribution;

FillTiming time_once(const TaskGraph& graph, FillPolicy fill) {
  RuntimeOptions options{.workers = 1, .dispatcher = Dispatcher::kDedicated, .fill = fill};
  std::chrono::duration<double, std::nano> whole{};
  {
    Runtime untraced(options);
    untraced.run(graph);
    const auto start = std::chrono::steady_clock::now();
    untraced.run(graph);
    whole = std::chrono::steady_clock::now() - start;
  }
  options.swimlane = true;
  Runtime runtime(options);
  runtime.run(graph);
  runtime.take_swimlane();
  runtime.run(graph);
  const trace::SwimlaneSummary summary = trace::summarize(runtime.take_swimlane());
  return {summary.receive_to_start, summary.gated_receive_to_start, summary.doorbell_to_start,
          whole.count() / static_cast<double>(summary.tasks)};
}

template <class Figure>
auto median_of(std::vector<FillTiming>& rounds, Figure figure) {
  const auto middle = rounds.begin() + std::ssize(rounds) / 2;
  std::ranges::nth_element(rounds, middle, {}, figure);
  return std::invoke(figure, *middle);
}

Distribution medians_of(std::vector<FillTiming>& rounds, Distribution FillTiming::*part) {
  const auto of = [&](auto Distribution::*figure) {
    return median_of(rounds, [&](const FillTiming& round) { return round.*part.*figure; });
  };
  return {of(&Distribution::count), of(&Distribution::mean), of(&Distribution::median),
          of(&Distribution::p99)};
}

}  // namespace

std::array<FillTiming, kFillPolicies.size()> time_fill_policies(const TaskGraph& graph) {
  constexpr int kRounds = 21;
  // The policies take turns, so that a slow spell of the machine falls on all of them.
  std::array<std::vector<FillTiming>, kFillPolicies.size()> rounds;
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t i = 0; i < rounds.size(); ++i)
      rounds[i].push_back(time_once(graph, kFillPolicies[i]));
  }
  std::array<FillTiming, kFillPolicies.size()> medians;
  std::ranges::transform(rounds, medians.begin(), [](std::vector<FillTiming>& own) {
    return FillTiming{medians_of(own, &FillTiming::ready), medians_of(own, &FillTiming::gated),
                      medians_of(own, &FillTiming::doorbell), median_of(own, &FillTiming::task_ns)};
  });
  return medians;
}

}  // namespace tw::cli
