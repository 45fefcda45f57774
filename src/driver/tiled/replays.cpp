#include "driver/tiled/replays.h"

#include <numeric>

#include "targets/cpu/bandwidth.h"
#include "targets/cpu/task_times.h"
#include "tiled/forecast.h"

namespace tw::driver {

void Replays::add(const std::shared_ptr<cpu::Executable>& executable,
                  std::span<const Tensor> inputs, const cpu::RunParameters& parameters) {
  Replay& replay = replays_[executable];
  ++replay.runs;
  replay.inputs.assign(inputs.begin(), inputs.end());
  replay.places.assign(parameters.rows.places.begin(), parameters.rows.places.end());
  for (tiled::Place& place : replay.places)
    place.writes = tiled::kNoState;  // Others may have it by then.
  replay.parameters = parameters;
  replay.parameters.rows.places = replay.places;
}

double Replays::parallelism() const {
  const double dispatch = [] {
    Runtime all_cores({.task_slots = 1});
    return cpu::measure_dispatch(all_cores);
  }();
  double work = 0;
  double chain = 0;
  for (const auto& [executable, replay] : replays_) {
    cpu::BoundProgram& program = executable->program();
    const std::vector<double> seconds = time_tasks(program, replay.inputs, replay.parameters);
    work += replay.runs * std::reduce(seconds.begin(), seconds.end());
    chain += replay.runs *
             longest_chain(schedule(program.program(), program.placement()), {seconds, dispatch});
  }
  return chain > 0 ? work / chain : 1;
}

std::vector<report::Prediction> Replays::predictions(
    std::span<const cpu::Weights::Shared> weights) const {
  constexpr int kMostCores = 64;
  constexpr int kBandwidthSamples = 3;
  Runtime all_cores({.task_slots = 1});
  const double dispatch = cpu::measure_dispatch(all_cores);
  double bandwidth = 0;
  for (int i = 0; i < kBandwidthSamples; ++i)
    bandwidth = std::max(bandwidth, cpu::reading_speed(weights, all_cores));
  std::vector<report::Prediction> all;
  for (int cores = 1; cores <= kMostCores; cores *= 2) {
    report::Prediction& prediction = all.emplace_back(report::Prediction{cores});
    for (const auto& [executable, replay] : replays_) {
      cpu::BoundProgram program(executable->program(), cores);
      const std::vector<double> seconds = time_tasks(program, replay.inputs, replay.parameters);
      const double computing =
          time_on(cores, schedule(program.program(), program.placement()), {seconds, dispatch});
      const double reading =
          bandwidth > 0 ? static_cast<double>(program.weight_bytes()) / bandwidth : 0;
      prediction.seconds_if_memory_keeps_up += replay.runs * computing;
      prediction.seconds += replay.runs * std::max(computing, reading);
    }
  }
  return all;
}

}  // namespace tw::driver
