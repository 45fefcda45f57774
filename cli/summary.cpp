#include "summary.h"

#include <fmt/format.h>

#include <algorithm>

namespace tw::cli {
namespace {

using Split = ipu::Timing::Split;

constexpr std::array<std::pair<const char*, ipu::Cycles Split::*>, 4> kParts{
    {{"compute", &Split::compute},
     {"exchange", &Split::exchange},
     {"patching", &Split::patching},
     {"waiting", &Split::waiting}}};

double milliseconds(ipu::Cycles cycles) {
  return static_cast<double>(cycles) / ipu::kClockHz * 1e3;
}

void summarize_cycles(const ipu::Timing& timing, ipu::Cycles estimate, Report& report) {
  const auto share = [&](ipu::Cycles part) {
    return static_cast<double>(part) / static_cast<double>(std::max<ipu::Cycles>(timing.total, 1));
  };
  const auto cell = [&](ipu::Cycles part) {
    return fmt::format("{:>12} {:>8.3f} ms {:>4.0f}%", with_commas(part), milliseconds(part),
                       100 * share(part));
  };
  report.line(
      "cycles",
      fmt::format("{} modelled, or {:.3f} ms at {:g} GHz; estimated {}; {:.0f}% at assumed costs",
                  with_commas(timing.total), milliseconds(timing.total), ipu::kClockHz / 1e9,
                  with_commas(estimate), 100 * share(timing.assumed)));
  report.line("",
              fmt::format("{:8} {:>30} {:>30}", "", "on the critical path", "on the average tile"));
  for (const auto& [name, part] : kParts) {
    report.line("", fmt::format("{:8} {} {}", name, cell(timing.critical_path.*part),
                                cell(timing.average_tile.*part)));
    report.json["critical_path_cycles"][name] = timing.critical_path.*part;
    report.json["average_tile_cycles"][name] = timing.average_tile.*part;
  }
  report.json.update({{"cycles", timing.total},
                      {"cycles_are", "modelled"},
                      {"estimated_cycles", estimate},
                      {"assumed_cycle_share", share(timing.assumed)}});
}

void summarize_host(const IpuProgram& program, Report& report) {
  std::vector<std::string> names;
  for (const graph::Origin& node : program.host_nodes()) names.push_back(node.name);
  report.json["host_nodes"] = names;
  if (!names.empty()) report.line("on host", fmt::format("{}", fmt::join(names, ", ")));
}

}  // namespace

void summarize(const IpuProgram& program, const ipu::Timing& timing, Report& report) {
  const ipu::Package& package = program.package();
  const char* precision = package.precision == DType::kF8    ? "fp8"
                          : package.precision == DType::kF16 ? "f16"
                                                             : "f32";
  report.line("target", fmt::format("simulated ipu21, {} tiles, {}",
                                    with_commas(package.target.tiles), precision));
  summarize_host(program, report);
  if (package.precision == DType::kF8) report.json["f16_operators"] = package.f16_products;
  if (!package.f16_products.empty())
    report.line("in f16", fmt::format("{}", fmt::join(package.f16_products, ", ")));

  std::vector<int> repeats;
  repeats.reserve(package.loops.size());
  for (const ipu::Loop& loop : package.loops) repeats.push_back(loop.count);
  report.line("program",
              fmt::format("{} exchange phases run{}", timing.phases.size(),
                          repeats.empty()
                              ? ""
                              : fmt::format("; Repeat of {} layers, patching {} row words for each",
                                            fmt::join(repeats, " and "),
                                            with_commas(program.repeat_patch_words()))));
  summarize_cycles(timing, package.estimated_cycles, report);

  const auto fullest = std::ranges::max_element(package.tile_bytes);
  report.line("memory",
              fmt::format("{} of {} bytes on the fullest tile, number {}", with_commas(*fullest),
                          with_commas(ipu::kSramBytes), fullest - package.tile_bytes.begin()));
  report.json.update({{"target", "ipu21"},
                      {"tiles", package.target.tiles},
                      {"precision", precision},
                      {"max_tile_bytes", *fullest},
                      {"repeat_counts", repeats},
                      {"repeat_patch_words", program.repeat_patch_words()}});
}

}  // namespace tw::cli
