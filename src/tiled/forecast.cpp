#include "tiled/forecast.h"

#include <algorithm>
#include <queue>

namespace tw::tiled {
namespace {

double seconds_of(const Schedule::Step& step, const TaskTimes& times) {
  return step.task ? times.seconds[*step.task] : 0;
}

template <class T>
using LeastFirst = std::priority_queue<T, std::vector<T>, std::greater<>>;

}  // namespace

double longest_chain(const Schedule& schedule, const TaskTimes& times) {
  std::vector<double> ends;
  for (const Schedule::Step& step : schedule.steps) {
    double start = 0;
    for (const std::size_t producer : step.producers)
      start = std::max(start, ends[producer] + times.dispatch_seconds);
    ends.push_back(start + seconds_of(step, times));
  }
  return ends.empty() ? 0 : std::ranges::max(ends);
}

double time_on(int cores, const Schedule& schedule, const TaskTimes& times) {
  const std::vector<Schedule::Step>& steps = schedule.steps;
  std::vector<std::vector<std::size_t>> consumers(steps.size());
  std::vector<std::size_t> pending(steps.size());
  std::vector<double> ready_at(steps.size());
  LeastFirst<std::pair<double, std::size_t>> ready;
  for (std::size_t step = 0; step < steps.size(); ++step) {
    for (const std::size_t producer : steps[step].producers) consumers[producer].push_back(step);
    pending[step] = steps[step].producers.size();
    if (pending[step] == 0) ready.emplace(0, step);
  }
  LeastFirst<double> free_at{std::greater<>(), std::vector<double>(cores)};
  const double dispatch = cores > 1 ? times.dispatch_seconds : 0;
  double last = 0;
  while (!ready.empty()) {
    const auto [since, step] = ready.top();
    ready.pop();
    const double end = std::max(since, free_at.top()) + seconds_of(steps[step], times);
    free_at.pop();
    free_at.push(end);
    last = std::max(last, end);
    for (const std::size_t consumer : consumers[step]) {
      ready_at[consumer] = std::max(ready_at[consumer], end + dispatch);
      if (--pending[consumer] == 0) ready.emplace(ready_at[consumer], consumer);
    }
  }
  return last;
}

}  // namespace tw::tiled
