#include "targets/ipu21/target/pipeline.h"

#include <algorithm>
#include <cmath>

namespace tw::ipu {

Cycles link_cycles(const Machine& machine, std::int64_t chips, std::int64_t bytes) {
  // PopLibs' model: there and back over a level of sync wires, with a further one for each 4 chips.
  constexpr double kSyncLevelSeconds = 2 * 15e-9;
  const std::int64_t levels = 1 + chips / 4;
  const double seconds = kSyncLevelSeconds * static_cast<double>(levels) +
                         static_cast<double>(bytes) / machine.link_bytes_per_second;
  return machine.barrier_cycles + machine.link_latency_cycles +
         std::llround(seconds * machine.clock_hz);
}

PipelineTiming::PipelineTiming(const Machine& machine, std::vector<Timing> of_chips,
                               std::span<const std::int64_t> link_bytes)
    : chips(std::move(of_chips)) {
  Cycles slowest_link = 0;
  for (const std::int64_t bytes : link_bytes) {
    links.push_back({bytes, link_cycles(machine, std::ssize(chips), bytes)});
    critical_path.links += links.back().cycles;
    slowest_link = std::max(slowest_link, links.back().cycles);
  }
  total = assumed.guessed = critical_path.links;
  for (const Timing& chip : chips) {
    total += chip.total;
    assumed += chip.assumed;
    critical_path.waiting += chip.critical_path.waiting;
    phases.insert(phases.end(), chip.phases.begin(), chip.phases.end());
    interval = std::max(interval, chip.total + slowest_link);
  }
  average_tile.waiting = total;
  for (const auto part : {&Split::compute, &Split::exchange, &Split::patching}) {
    for (const Timing& chip : chips) {
      critical_path.*part += chip.critical_path.*part;
      average_tile.*part += chip.average_tile.*part;
    }
    average_tile.*part /= std::ssize(chips);
    average_tile.waiting -= average_tile.*part;
  }
}

std::vector<PipelineTiming::Stage> PipelineTiming::stages() const {
  std::vector<Stage> all;
  Cycles now = 0;
  const auto add = [&](bool is_link, std::size_t index, Cycles cycles) {
    all.push_back({is_link, index, now, cycles});
    now += cycles;
  };
  for (std::size_t i = 0; i < chips.size(); ++i) {
    add(false, i, chips[i].total);
    if (i < links.size()) add(true, i, links[i].cycles);
  }
  return all;
}

PipelineTiming::Stage PipelineTiming::slowest_stage() const {
  return std::ranges::max(stages(), {}, &Stage::cycles);
}

PipelineTiming PipelineTiming::at_latency(Machine machine, Cycles latency) const {
  machine.link_latency_cycles = latency;
  std::vector<std::int64_t> bytes(links.size());
  std::ranges::transform(links, bytes.begin(), &Link::bytes);
  return {machine, chips, bytes};
}

}  // namespace tw::ipu
