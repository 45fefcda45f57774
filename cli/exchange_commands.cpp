#include <fmt/format.h>

#include <algorithm>

#include "commands.h"
#include "console.h"
#include "destinations.h"
#include "driver/ipu21/ipu_program.h"
#include "support/error.h"
#include "support/parallel.h"
#include "targets/ipu21/exchange/relocation.h"
#include "targets/ipu21/package/exchange_files.h"
#include "targets/ipu21/sim/check_rows.h"

namespace tw::cli {
namespace {

Report describe(const ipu::Problem& problem, const std::vector<ipu::PhaseRows>& rows,
                const std::vector<ipu::Time>& horizons) {
  Report report;
  report.json = {{"cycles_are", "modelled"}, {"phases", Json::array()}};
  for (std::size_t i = 0; i < rows.size(); ++i) {
    std::int64_t words = 0;
    std::int64_t longest = 0;
    std::int64_t patches = 0;
    for (const ipu::Row& row : rows[i]) {
      words += std::ssize(row.words);
      longest = std::max(longest, std::ssize(row.words));
      patches += std::ssize(row.patches);
    }
    const std::uint32_t phase = problem.phases[i].phase;
    report.line(
        fmt::format("phase {} ", phase),
        fmt::format(
            "horizon {} modelled cycles; {} row words, at most {} on a tile; {} patch words",
            with_commas(horizons[i]), with_commas(words), with_commas(longest),
            with_commas(patches)));
    report.json["phases"].push_back({{"phase", phase},
                                     {"horizon", horizons[i]},
                                     {"row_words", words},
                                     {"max_row_words", longest},
                                     {"patch_words", patches}});
  }
  return report;
}

}  // namespace

void exchange_schedule(const ExchangeFlags& flags) {
  announce_results({flags.rows});
  const ipu::Problem problem = ipu::read_problem(flags.problem);
  std::vector<ipu::PhaseRows> rows(problem.phases.size());
  std::vector<ipu::Time> horizons(rows.size());
  const Stopwatch watch;
  parallel_for(std::ssize(rows), [&](std::int64_t i) {
    auto scheduled = ipu::exchange::schedule_phase(problem.phases[i], problem.tiles, flags.options);
    rows[i] = std::move(scheduled.rows);
    horizons[i] = scheduled.horizon;
  });
  const double seconds = watch.seconds();
  ipu::write_rows(flags.rows, problem, rows);
  Report report = describe(problem, rows, horizons);
  report.json["schedule_seconds"] = seconds;
  report.line("wrote", fmt::format("{}, scheduled in {:.3f} s", flags.rows, seconds));
  report.print(flags.json);
}

void exchange_simulate(const ExchangeFlags& flags) {
  Progress progress;
  const ipu::Problem problem = ipu::read_problem(flags.problem);
  const std::vector<ipu::PhaseRows> rows = ipu::read_rows(flags.rows, problem);
  std::vector<ipu::Time> horizons;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    progress.update(fmt::format("simulating phase {} of {}", i + 1, rows.size()));
    horizons.push_back(ipu::sim::check_rows(problem.phases[i], rows[i]));
  }
  Report report = describe(problem, rows, horizons);
  report.line("check", "passed: the rows leave the memory that copying in order leaves");
  report.print(flags.json);
}

void exchange_export(const ExchangeFlags& flags) {
  announce_results({flags.problem, flags.rows});
  const ipu::Package package = read_package(flags.package);
  require(package.target().machine.tile_bytes <= ipu::kIpu21.tile_bytes,
          "'{}' is for a hypothetical machine, whose tiles are larger than a problem file's",
          flags.package);
  auto [problem, rows] = ipu::export_exchanges(package);
  if (flags.phase) {
    require(*flags.phase >= 0 && *flags.phase < std::ssize(rows),
            "'{}' has no phase {}; it has {}, counted from 0", flags.package, *flags.phase,
            rows.size());
    problem.phases = {problem.phases[*flags.phase]};
    rows = {rows[*flags.phase]};
  }
  ipu::write_problem(flags.problem, problem);
  ipu::write_rows(flags.rows, problem, rows);
  Report report;
  report.json["phase_count"] = rows.size();
  report.line("wrote",
              fmt::format("{} and {}; phases: {}", flags.problem, flags.rows, rows.size()));
  report.print(flags.json);
}

}  // namespace tw::cli
