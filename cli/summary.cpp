#include "summary.h"

#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <utility>

#include "report/ipu_advice.h"
#include "report/ipu_pipeline.h"
#include "support/error.h"
#include "support/files.h"
#include "targets/ipu21/package/machine_file.h"

namespace tw::cli {
namespace {

using Split = ipu::Timing::Split;

constexpr std::array<std::pair<const char*, ipu::Cycles Split::*>, 5> kParts{
    {{"compute", &Split::compute},
     {"exchange", &Split::exchange},
     {"patching", &Split::patching},
     {"waiting", &Split::waiting},
     {"links", &Split::links}}};

void summarize_efficiency(const ipu::audit::Efficiency& e, const ipu::Machine& machine,
                          Report& report) {
  report.line("costs",
              fmt::format("{:.0f}% measured, {:.0f}% by the vendor's formulas, {:.0f}% guessed",
                          100 * e.measured_share, 100 * e.vendor_share, 100 * e.guessed_share));
  report.line("rate",
              fmt::format("{} {} a second; {:.1f}% of peak, at which the products take {} cycles",
                          with_commas(std::llround(e.items_per_second)), e.item_name,
                          100 * e.peak_share, with_commas(e.floor_cycles)));
  report.line("transfers",
              fmt::format("{} bytes from the host and {} back, which add {:.3f} ms at {:g} GB/s",
                          with_commas(e.bytes_from_host), with_commas(e.bytes_to_host),
                          e.host_seconds * 1e3, machine.host_bytes_per_second / 1e9));
  report.json.update(to_json(e));
}

void summarize_pipeline(const ipu::Package& package, const ipu::PipelineTiming& timing,
                        Report& report) {
  const Json facts = report::pipeline_json(package, timing);
  report.json.update(facts);
  if (timing.links.empty()) return;
  const char* label = "stages";
  for (const Json& stage : facts["stages"]) {
    report.line(std::exchange(label, ""),
                fmt::format("{:<8} {:>12}  {}", stage["name"].get<std::string>(),
                            with_commas(stage["cycles"]), stage["work"].get<std::string>()));
  }
  report.line("interval", fmt::format("{} modelled cycles between the results of a full pipeline, "
                                      "which {} bounds",
                                      with_commas(timing.interval),
                                      facts["bounding_stage"].get<std::string>()));
  const Json& range = facts["latency_range"];
  const auto from_to = [&](const char* key) {
    return fmt::format("{} to {}", with_commas(range[key][0]), with_commas(range[key][1]));
  };
  report.line("range", fmt::format("a link's latency is not known; at {} cycles, an inference "
                                   "takes {} and the interval is {}",
                                   from_to("link_latency_cycles"), from_to("cycles"),
                                   from_to("interval_cycles")));
}

void summarize_cycles(const ipu::PipelineTiming& timing, const IpuProgram& program,
                      Report& report) {
  const ipu::Package& package = program.package();
  const ipu::audit::Efficiency efficiency = program.efficiency(timing);
  const ipu::Machine& machine = package.target().machine;
  const ipu::Cycles estimate = estimated_cycles(package);
  const auto milliseconds = [&](ipu::Cycles cycles) {
    return static_cast<double>(cycles) / machine.clock_hz * 1e3;
  };
  const auto share = [&](ipu::Cycles part) {
    return static_cast<double>(part) / static_cast<double>(std::max<ipu::Cycles>(timing.total, 1));
  };
  const auto cell = [&](ipu::Cycles part) {
    return fmt::format("{:>12} {:>8.3f} ms {:>4.0f}%", with_commas(part), milliseconds(part),
                       100 * share(part));
  };
  report.line("cycles", fmt::format("{} modelled, or {:.3f} ms at {:g} GHz; estimated {}",
                                    with_commas(timing.total), milliseconds(timing.total),
                                    machine.clock_hz / 1e9, with_commas(estimate)));
  report.line("", std::string(efficiency.trust));
  report.line("",
              fmt::format("{:8} {:>30} {:>30}", "", "on the critical path", "on the average tile"));
  for (const auto& [name, part] : kParts) {
    if (part == &Split::links && timing.links.empty()) continue;
    report.line("", fmt::format("{:8} {} {}", name, cell(timing.critical_path.*part),
                                cell(timing.average_tile.*part)));
    report.json["critical_path_cycles"][name] = timing.critical_path.*part;
    report.json["average_tile_cycles"][name] = timing.average_tile.*part;
  }
  report.json.update({{"cycles", timing.total},
                      {"cycles_are", "modelled"},
                      {"hypothetical", machine.is_hypothetical()},
                      {"machine", settings_of(machine)},
                      {"estimated_cycles", estimate}});
  summarize_pipeline(package, timing, report);
  summarize_efficiency(efficiency, machine, report);
}

void summarize_host(const IpuProgram& program, Report& report) {
  std::vector<std::string> names;
  for (const graph::Origin& node : program.host_nodes()) names.push_back(node.name);
  list_host_nodes(names, report);
}

void report_calibration(const ModelFlags& flags, const ipu::calibrate::Result& calibration,
                        std::size_t samples, bool seeded, Report& report) {
  const char* source = !flags.calibrate.empty() ? "samples"
                       : seeded                 ? "seeded inputs"
                                                : "own inputs";
  const std::string where =
      !flags.calibrate.empty()
          ? fmt::format("{} sample{} in '{}'", samples, samples == 1 ? "" : "s", flags.calibrate)
          : fmt::format("{}, since --calibrate was not given",
                        seeded ? "seeded random inputs" : "this run's own inputs");
  report.line("fp8",
              fmt::format("scales calibrated on {}; cosine {:.4f} and relative error {:.2g} there",
                          where, calibration.cosine, calibration.relative_error));
  Json scales = Json::object();
  for (const auto& [name, product] : calibration.products) {
    if (!product.spoiled) scales[name] = {{"left", product.left}, {"right", product.right}};
  }
  report.json["calibration"] = {{"source", source},
                                {"samples", samples},
                                {"cosine", calibration.cosine},
                                {"relative_error", calibration.relative_error},
                                {"scales", scales}};
}

}  // namespace

std::string describe_host_target(const std::optional<std::string>& gpu, int threads,
                                 Report& report) {
  report.json.update({{"target", gpu ? "cuda" : "cpu"}, {"threads", threads}});
  if (gpu) report.json["device"] = *gpu;
  return gpu ? "cuda, " + *gpu : fmt::format("cpu, {} thread{}", threads, threads == 1 ? "" : "s");
}

void list_host_nodes(const std::vector<std::string>& names, Report& report) {
  report.json["host_nodes"] = names;
  if (!names.empty()) report.line("on host", fmt::format("{}", fmt::join(names, ", ")));
}

void require_cosine(std::optional<double> given) {
  const double cosine = given.value_or(1);
  require(cosine > -1 && cosine <= 1, "--min-cosine is {}, but must be above -1 and at most 1",
          cosine);
}

void report_check(const driver::CheckResult& result, Report& report) {
  report.line("check", fmt::format("{}: cosine {:.7f} or more against the reference, relative "
                                   "error {:.2g} or less, largest error {:.2g}",
                                   result.failure ? "FAILED" : "passed", result.min_cosine,
                                   result.relative_error, result.max_abs_error));
  report.json.update({{"min_cosine", result.min_cosine},
                      {"relative_error", result.relative_error},
                      {"max_abs_error", result.max_abs_error},
                      {"check_passed", !result.failure}});
}

void finish_compiling(const ModelFlags& flags, const driver::Compiled& compiled, bool seeded,
                      Report& report) {
  const ipu::Compilation& compilation = compiled.compilation;
  for (const auto& [op, aspect] : compilation.unused_choices)
    std::cerr << fmt::format(
        "note: the plan's '{}' for operator '{}' does not apply, given the other choices\n",
        name_of(aspect), printable(op));
  if (!flags.save_plan.empty()) write_file(flags.save_plan, {ipu::to_json(compilation.plan)});
  const int effort = flags.effort.value_or(ipu::kDefaultEffort);
  report.line("search", fmt::format("effort {}: {} plans estimated, {} scheduled", effort,
                                    compilation.plans_estimated, compilation.plans_scheduled));
  report.json.update({{"effort", effort},
                      {"plans_estimated", compilation.plans_estimated},
                      {"plans_scheduled", compilation.plans_scheduled}});
  if (compiled.samples > 0)
    report_calibration(flags, compilation.calibration, compiled.samples, seeded, report);
}

void summarize(IpuProgram& program, const ipu::PipelineTiming& timing, Report& report) {
  const ipu::Package& package = program.package();
  const ipu::Machine& machine = package.target().machine;
  const char* precision = report::precision_flag(package.precision);
  report.line(
      "target",
      fmt::format(
          "{}, {}{} tiles, {}",
          machine.is_hypothetical()
              ? fmt::format("a hypothetical ipu21 with {}", differences(machine))
              : "simulated ipu21",
          package.chips.size() == 1 ? "" : fmt::format("{} chips of ", package.chips.size()),
          with_commas(package.target().tiles), precision));
  summarize_host(program, report);
  if (package.precision == DType::kF8) report.json["f16_operators"] = package.f16_products;
  if (!package.f16_products.empty())
    report.line("in f16", fmt::format("{}", fmt::join(package.f16_products, ", ")));

  std::vector<int> repeats;
  for (const ipu::Chip& chip : package.chips) {
    for (const ipu::Loop& loop : chip.loops) repeats.push_back(loop.count);
  }
  report.line("program",
              fmt::format("{} exchange phases run{}", timing.phases.size(),
                          repeats.empty()
                              ? ""
                              : fmt::format("; Repeat of {} layers, patching {} row words for each",
                                            fmt::join(repeats, " and "),
                                            with_commas(program.repeat_patch_words()))));
  summarize_cycles(timing, program, report);

  if (package.decoding) {
    const ipu::CacheSize& cache = package.decoding->cache;
    report.line("cache", fmt::format("{} tokens for {}, in SRAM", with_commas(cache.capacity),
                                     cache.sequences == 1
                                         ? "one sequence"
                                         : fmt::format("each of {} sequences", cache.sequences)));
    const ipu::Cycles chunk_cycles = program.simulator().time_prompt().total;
    report.line(
        "prompt",
        fmt::format(
            "{} modelled cycles for each chunk of {} tokens; all other figures are a step's",
            with_commas(chunk_cycles), package.decoding->chunk_tokens));
    report.json.update({{"chunk_cycles", chunk_cycles},
                        {"cache_tokens", cache.capacity},
                        {"sequences", cache.sequences},
                        {"chunk_tokens", package.decoding->chunk_tokens}});
  }
  const ipu::audit::FullestTile fullest = ipu::audit::fullest_tile(package);
  report.line("memory", fmt::format("{} of {} bytes on the fullest tile, number {}; {} left",
                                    with_commas(fullest.bytes), with_commas(machine.tile_bytes),
                                    fullest.name, with_commas(machine.tile_bytes - fullest.bytes)));
  report.json.update({{"target", "ipu21"},
                      {"tiles", package.target().tiles},
                      {"precision", precision},
                      {"max_tile_bytes", fullest.bytes},
                      {"free_tile_bytes", machine.tile_bytes - fullest.bytes},
                      {"repeat_counts", repeats},
                      {"repeat_patch_words", program.repeat_patch_words()}});
}

void describe_scaling(const report::Scaling& scaling, Report& report) {
  report.json.update(to_json(scaling));
  report.line("cores", fmt::format("enough parallelism for {:.1f}", scaling.parallelism));
}

}  // namespace tw::cli
