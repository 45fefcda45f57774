#include <fmt/format.h>

#include <algorithm>

#include "commands.h"
#include "console.h"
#include "driver/ipu21/ipu_program.h"
#include "support/error.h"
#include "targets/ipu21/audit/figures.h"

namespace tw::cli {
namespace {

using ipu::audit::Audit;
using ipu::audit::Figure;
using ipu::audit::figures;
using ipu::audit::kFigures;
using ipu::audit::PhaseAudit;
using ipu::audit::RowAudit;

constexpr std::string_view kLegend =
    "Each line is one run of a phase, in modelled cycles. patches, sharing: row words rewritten, "
    "for the\n"
    "Repeat and for shared rows. patching, on base: tiles. beyond: the barrier's overhead plus "
    "delay.\n"
    "delay: how much later patching made the barrier, in the worst iteration.\n";

std::string table_line(std::string_view label, const Json& values, std::string_view note) {
  std::string line = fmt::format("{:<9}", label);
  for (const Figure& column : kFigures)
    line += fmt::format("{:>9}", values.is_null() ? column.title : with_commas(values[column.key]));
  return note.empty() ? line + '\n' : fmt::format("{}  {}\n", line, note);
}

std::string total_line(const std::string& name, const Audit& audit) {
  return fmt::format("{}: {} modelled cycles{}, of which patching delayed barriers by {}\n", name,
                     with_commas(audit.cycles),
                     audit.machine.is_hypothetical() ? " on a hypothetical machine" : "",
                     with_commas(total_delay(audit)));
}

std::string row_text(const RowAudit& row) {
  return fmt::format(
      "tile {}: {} moving and {} fixed address words, {} transitions, {:.1f} patches a patched "
      "message; {}\n",
      index_of(row.tile), row.moving_words, row.stationary_words, row.transitions,
      words_per_message(row),
      row.uses_base ? fmt::format("a base, switched {} times", row.base_switches)
                    : fmt::format("no base: {}", row.why_no_base));
}

std::string patches_text(const RowAudit& row) {
  std::string text;
  for (const auto& [patch, bytes, tensor] : row.patches) {
    text +=
        fmt::format("  word {}: {:08x}, step {}: {}\n", patch.offset, patch.initial, patch.step,
                    tensor.empty() ? "holds a fixed address against the base"
                                   : fmt::format("follows '{}', {} bytes a layer", tensor, bytes));
  }
  return text;
}

std::string phase_line(const Audit& audit, std::size_t number) {
  const PhaseAudit& phase = audit.phases[number];
  return table_line(
      phase.runs > 1 ? fmt::format("{} x{}", number, phase.runs) : std::to_string(number),
      figures({&phase}),
      audit.chips > 1 ? fmt::format("chip {}, {}", phase.chip, phase.origin) : phase.origin);
}

std::string totals_text(const PhaseAudit& phase) {
  const ipu::audit::SendTotals& sends = phase.sends;
  std::string text = fmt::format(
      "fixed address words   {:>9} in {} messages\nmoving address words  {:>9} in {} messages\n"
      "rows that send, by their changes between fixed and moving words:\n",
      with_commas(sends.fixed_words), with_commas(sends.fixed_messages),
      with_commas(sends.moving_words), with_commas(sends.moving_messages));
  for (const auto& [changes, rows] : sends.rows_by_transitions)
    text += fmt::format("{:>9} with {} change{}\n", with_commas(rows), changes,
                        changes == 1 ? "" : "s");
  return text;
}

std::string rows_text(std::vector<RowAudit> rows, bool all) {
  constexpr std::size_t kRowsShown = 3;
  std::string text;
  if (!all && rows.size() > kRowsShown) {
    std::ranges::stable_sort(rows, std::greater(),
                             [](const RowAudit& row) { return row.patches.size(); });
    text = fmt::format(
        "Of the {} rows that send weights, these have the most patches. --all-rows lists all, "
        "with each patch.\n",
        with_commas(std::ssize(rows)));
    rows.resize(kRowsShown);
  }
  for (const RowAudit& row : rows) text += row_text(row) + (all ? patches_text(row) : "");
  return text;
}

Report describe_phase(const AuditFlags& flags, std::int64_t number, const Audit& audit) {
  require(number >= 0 && number < std::ssize(audit.phases),
          "'{}' has no phase {}; it has {}, counted from 0", flags.package, number,
          audit.phases.size());
  const PhaseAudit& phase = audit.phases[number];
  Report report{fmt::format("phase {}, {}\n", number, phase.origin) + totals_text(phase) + '\n' +
                    table_line("phase", {}, "") + phase_line(audit, number),
                audit_json(audit)};
  if (const std::string cause = cause_of_delay(phase); !cause.empty())
    report.text += fmt::format("phase {} is delayed: {}\n", number, cause);
  report.text += std::string(kLegend) + '\n' + rows_text(phase.rows, flags.all_rows);
  return report;
}

Report describe(const AuditFlags& flags, const Audit& audit) {
  if (flags.phase) return describe_phase(flags, *flags.phase, audit);
  Report report{table_line("phase", {}, ""), audit_json(audit)};
  for (std::size_t i = 0; i < audit.phases.size(); ++i) report.text += phase_line(audit, i);
  report.text +=
      table_line("one layer", layer_figures(audit), "") + total_line(flags.package, audit);
  for (std::size_t i = 0; i < audit.phases.size(); ++i) {
    if (const std::string cause = cause_of_delay(audit.phases[i]); !cause.empty())
      report.text += fmt::format("phase {} is delayed: {}\n", i, cause);
  }
  report.text += kLegend;
  return report;
}

/// An operator may have more phases in one package than in the other, so each line sums them.
Report compare(const AuditFlags& flags, const Audit& ours, const Audit& theirs) {
  Report report{table_line("", {}, ""), audit_json(ours)};
  report.json["against"] = audit_json(theirs);
  report.json["operators"] = Json::array();
  std::vector<std::string> origins;
  for (const Audit* audit : {&ours, &theirs}) {
    for (const PhaseAudit& phase : audit->phases) {
      if (std::ranges::count(origins, phase.origin) == 0) origins.push_back(phase.origin);
    }
  }
  for (const std::string& origin : origins) {
    const auto of = [&](const Audit& audit) {
      return figures(phases_where(audit, [&](const PhaseAudit& p) { return p.origin == origin; }));
    };
    report.text += table_line("A", of(ours), origin) + table_line("B", of(theirs), "");
    report.json["operators"].push_back(
        {{"origin", origin}, {"package", of(ours)}, {"against", of(theirs)}});
  }
  report.text += table_line("A", layer_figures(ours), "one layer") +
                 table_line("B", layer_figures(theirs), "") +
                 total_line("A, " + flags.package, ours) +
                 total_line("B, " + flags.against, theirs) + std::string(kLegend);
  return report;
}

Audit audit_file(const std::string& path) {
  const ipu::Package package = read_package(path);
  return in_context([&] { return fmt::format("'{}'", path); },
                    [&] { return ipu::audit::audit(package); });
}

}  // namespace

void audit(const AuditFlags& flags) {
  const Audit first = audit_file(flags.package);
  (flags.against.empty() ? describe(flags, first)
                         : compare(flags, first, audit_file(flags.against)))
      .print(flags.json);
}

}  // namespace tw::cli
