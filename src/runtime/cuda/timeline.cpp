#include "runtime/cuda/timeline.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tw::cuda::detail {
namespace {

/// Some devices' clocks tick once a microsecond.
constexpr std::int64_t kShortestMeasuredNs = 50'000;

/// Each worker's tasks, in the order in which it ran them.
using Lanes = std::vector<std::vector<std::uint32_t>>;

Lanes sort_into_lanes(std::span<const Stamps> stamps, std::uint32_t workers) {
  Lanes lanes(workers);
  for (std::uint32_t task = 0; task < stamps.size(); ++task) {
    if (stamps[task].worker != kNoWorker) lanes.at(stamps[task].worker).push_back(task);
  }
  for (std::vector<std::uint32_t>& lane : lanes) {
    std::sort(lane.begin(), lane.end(), [&](std::uint32_t a, std::uint32_t b) {
      return stamps[a].received < stamps[b].received;
    });
  }
  return lanes;
}

double measure_ns_per_cycle(std::span<const Stamps> stamps, const Lanes& lanes, double nominal) {
  std::int64_t nanoseconds = 0;
  std::int64_t cycles = 0;
  for (const std::vector<std::uint32_t>& lane : lanes) {
    if (lane.empty()) continue;
    nanoseconds += stamps[lane.back()].received_ns - stamps[lane.front()].received_ns;
    cycles += stamps[lane.back()].received - stamps[lane.front()].received;
  }
  if (nanoseconds < kShortestMeasuredNs) return nominal;
  return static_cast<double>(nanoseconds) / static_cast<double>(cycles);
}

}  // namespace

Swimlane to_swimlane(const Recording& recording, std::span<const Stamps> stamps,
                     std::uint32_t workers, double nominal_ns_per_cycle) {
  const Lanes lanes = sort_into_lanes(stamps, workers);
  const double ns_per_cycle = measure_ns_per_cycle(stamps, lanes, nominal_ns_per_cycle);
  const auto time_of = [&](const Stamps& task, std::int64_t cycle) -> std::int64_t {
    return task.received_ns +
           std::llround(static_cast<double>(cycle - task.received) * ns_per_cycle);
  };
  std::int64_t origin = std::numeric_limits<std::int64_t>::max();
  for (const Stamps& task : stamps) {
    if (task.worker != kNoWorker) origin = std::min(origin, time_of(task, task.dispatched));
  }

  Swimlane swimlane{.cores = workers, .records = std::vector<SwimlaneRecord>(stamps.size())};
  for (const std::vector<std::uint32_t>& lane : lanes) {
    for (std::size_t i = 0; i < lane.size(); ++i) {
      const Stamps& task = stamps[lane[i]];
      // The clock's coarseness must not make a worker's tasks overlap.
      const std::int64_t latest = i + 1 < lane.size() ? stamps[lane[i + 1]].received_ns
                                                      : std::numeric_limits<std::int64_t>::max();
      const auto at = [&](std::int64_t cycle) {
        return std::min(time_of(task, cycle), latest) - origin;
      };
      SwimlaneRecord& record = swimlane.records[lane[i]];
      record.core = task.worker;
      record.gated = task.gated == 1;
      record.dispatched = at(task.dispatched);
      record.received = at(task.received);
      record.released = at(task.released);
      record.started = at(task.started);
      record.finished = at(task.finished);
    }
  }
  for (std::uint32_t task = 0; task < stamps.size(); ++task) {
    SwimlaneRecord& record = swimlane.records[task];
    record.task = recording.id_of(task);
    record.name = recording.name_of(task);
    if (stamps[task].worker != kNoWorker && stamps[task].gated == kSkippedGate) continue;
    for (const std::uint32_t producer : recording.tasks[task].producers) {
      record.producers.push_back(recording.id_of(producer));
      const SwimlaneRecord& before = swimlane.records[producer];
      if (stamps[task].worker != kNoWorker || before.finished < record.finished) continue;
      record.core = before.core;
      record.dispatched = record.received = record.released = record.started = record.finished =
          before.finished;
    }
  }
  return swimlane;
}

}  // namespace tw::cuda::detail
