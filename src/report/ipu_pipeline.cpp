#include "report/ipu_pipeline.h"

#include <fmt/format.h>

#include <algorithm>

namespace tw::report {
namespace {

using ipu::PipelineTiming;

/// The model's tensors that the chip computes, in the order in which it does.
std::vector<std::string> tensors_of(const ipu::Chip& chip) {
  std::vector<std::string> names;
  ipu::for_each_execution(chip.loops, chip.steps.size(), [&](std::uint32_t step, int iteration) {
    for (const ipu::Chip::Probe& probe : chip.probes) {
      if (probe.step == step && iteration < std::ssize(probe.names) &&
          !probe.names[iteration].empty())
        names.push_back(probe.names[iteration]);
    }
  });
  return names;
}

Json chip_json(const ipu::Chip& chip) {
  int layers = 0;
  for (const ipu::Loop& loop : chip.loops) layers += loop.count;
  std::vector<std::string> work;
  if (layers > 0)
    work.push_back(fmt::format("{} repeated layer{}", layers, layers == 1 ? "" : "s"));
  if (const auto names = tensors_of(chip); !names.empty())
    work.push_back(fmt::format("from '{}' to '{}'", names.front(), names.back()));
  return {{"repeated_layers", layers},
          {"max_tile_bytes", std::ranges::max(chip.tile_bytes)},
          {"work", fmt::format("{}", fmt::join(work, ", "))}};
}

Json link_json(const PipelineTiming::Link& link) {
  return {{"bytes", link.bytes},
          {"work", fmt::format("{} bytes, at a guessed cost", fmt::group_digits(link.bytes))}};
}

Json range_json(const ipu::Machine& machine, const PipelineTiming& timing) {
  Json range;
  for (const ipu::Cycles latency :
       {std::min(ipu::kLeastLikelyLatency, machine.link_latency_cycles),
        std::max(ipu::kMostLikelyLatency, machine.link_latency_cycles)}) {
    const PipelineTiming other = timing.at_latency(machine, latency);
    range["link_latency_cycles"].push_back(latency);
    range["cycles"].push_back(other.total);
    range["interval_cycles"].push_back(other.interval);
  }
  return range;
}

}  // namespace

std::string name_of(const PipelineTiming::Stage& stage) {
  return stage.is_link ? fmt::format("link {}-{}", stage.index, stage.index + 1)
                       : fmt::format("chip {}", stage.index);
}

Json pipeline_json(const ipu::Package& package, const PipelineTiming& timing) {
  Json facts{{"chips", package.chips.size()}, {"interval_cycles", timing.interval}};
  if (timing.links.empty()) return facts;
  for (const PipelineTiming::Stage& stage : timing.stages()) {
    Json entry = stage.is_link ? link_json(timing.links[stage.index])
                               : chip_json(package.chips[stage.index]);
    entry.update({{"name", name_of(stage)},
                  {"kind", stage.is_link ? "link" : "chip"},
                  {"start", stage.start},
                  {"cycles", stage.cycles}});
    facts["stages"].push_back(std::move(entry));
  }
  facts["bounding_stage"] = name_of(timing.slowest_stage());
  facts["latency_range"] = range_json(package.target().machine, timing);
  return facts;
}

}  // namespace tw::report
