#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "api/ipu_program.h"
#include "commands.h"
#include "console.h"
#include "ipu/audit/audit.h"
#include "support/error.h"

namespace tw::cli {
namespace {

using ipu::audit::Audit;
using ipu::audit::PhaseAudit;
using ipu::audit::RowAudit;

struct Column {
  const char* key;
  const char* title;
  bool is_longest = false;  // Combines by maximum, not by sum.
};

constexpr std::array<Column, 10> kColumns{{
    {"repeat_patch_words", "patches"},
    {"longest_repeat_list", "longest", true},
    {"sharing_patch_words", "sharing"},
    {"longest_sharing_list", "longest", true},
    {"tiles_patching", "patching", true},
    {"tiles_with_base", "on base", true},
    {"base_switches", "switches"},
    {"horizon", "horizon"},
    {"beyond_horizon", "beyond"},
    {"patch_delay", "delay"},
}};
constexpr std::string_view kLegend =
    "Each line is one run of a phase, in modelled cycles. patches, sharing: row words rewritten, "
    "for the\n"
    "Repeat and for shared rows. patching, on base: tiles. beyond: the barrier's overhead plus "
    "delay.\n"
    "delay: how much later patching made the barrier, in the worst iteration.\n";

/// The columns for one run of some phases.
Json figures(const std::vector<const PhaseAudit*>& phases) {
  Json total = Json::object();
  for (const Column& column : kColumns) total[column.key] = 0;
  for (const PhaseAudit* p : phases) {
    const ipu::Cycles delay = std::ranges::max(p->patch_delays);
    const std::array<std::int64_t, kColumns.size()> values{p->repeat_patch_words,
                                                           p->longest_repeat_list,
                                                           p->sharing_patch_words,
                                                           p->longest_sharing_list,
                                                           p->tiles_patching,
                                                           p->tiles_with_base,
                                                           p->base_switches,
                                                           p->horizon,
                                                           ipu::cycles::kPhaseOverhead + delay,
                                                           delay};
    for (std::size_t i = 0; i < values.size(); ++i) {
      const auto so_far = total[kColumns[i].key].get<std::int64_t>();
      total[kColumns[i].key] =
          kColumns[i].is_longest ? std::max(so_far, values[i]) : so_far + values[i];
    }
  }
  return total;
}

std::string table_line(std::string_view label, const Json& values, std::string_view note) {
  std::string line = fmt::format("{:<9}", label);
  for (const Column& column : kColumns)
    line += fmt::format("{:>9}", values.is_null() ? column.title : with_commas(values[column.key]));
  return note.empty() ? line + '\n' : fmt::format("{}  {}\n", line, note);
}

template <class Wanted>
std::vector<const PhaseAudit*> phases_where(const Audit& audit, Wanted wanted) {
  std::vector<const PhaseAudit*> found;
  for (const PhaseAudit& phase : audit.phases) {
    if (wanted(phase)) found.push_back(&phase);
  }
  return found;
}

Json layer_figures(const Audit& audit) {
  return figures(phases_where(audit, [](const PhaseAudit& p) { return p.runs > 1; }));
}

ipu::Cycles total_delay(const Audit& audit) {
  ipu::Cycles total = 0;
  for (const PhaseAudit& phase : audit.phases)
    total = std::accumulate(phase.patch_delays.begin(), phase.patch_delays.end(), total);
  return total;
}

std::string total_line(const std::string& name, const Audit& audit) {
  return fmt::format("{}: {} modelled cycles, of which patching delayed barriers by {}\n", name,
                     with_commas(audit.cycles), with_commas(total_delay(audit)));
}

double words_per_message(const RowAudit& row) {
  return row.patched_messages == 0 ? 0
                                   : static_cast<double>(row.patches.size()) / row.patched_messages;
}

Json to_json(const RowAudit& row) {
  Json patches = Json::array();
  for (const auto& [patch, bytes, tensor] : row.patches) {
    patches.push_back({{"word", patch.offset},
                       {"initial", patch.initial},
                       {"step", patch.step},
                       {"bytes_per_layer", bytes},
                       {"tensor", tensor.empty() ? Json() : Json(tensor)}});
  }
  return {{"tile", row.tile},
          {"moving_words", row.moving_words},
          {"stationary_words", row.stationary_words},
          {"transitions", row.transitions},
          {"messages", row.messages},
          {"patched_words_per_message", words_per_message(row)},
          {"base_switches", row.base_switches},
          {"uses_base", row.uses_base},
          {"why_no_base", row.uses_base ? Json() : Json(row.why_no_base)},
          {"patches", patches}};
}

Json to_json(const Audit& audit) {
  Json phases = Json::array();
  for (const PhaseAudit& phase : audit.phases) {
    Json entry = figures({&phase});
    entry.update({{"phase", phases.size()},
                  {"origin", phase.origin},
                  {"runs", phase.runs},
                  {"patch_delays", phase.patch_delays},
                  {"rows", Json::array()}});
    for (const RowAudit& row : phase.rows) entry["rows"].push_back(to_json(row));
    phases.push_back(std::move(entry));
  }
  return {{"cycles", audit.cycles},
          {"cycles_are", "modelled"},
          {"patch_delay", total_delay(audit)},
          {"layer", layer_figures(audit)},
          {"phases", phases}};
}

std::string row_text(const RowAudit& row) {
  std::string text = fmt::format(
      "tile {}: {} moving and {} fixed address words, {} transitions, {:.1f} patches a patched "
      "message; {}\n",
      index_of(row.tile), row.moving_words, row.stationary_words, row.transitions,
      words_per_message(row),
      row.uses_base ? fmt::format("a base, switched {} times", row.base_switches)
                    : fmt::format("no base: {}", row.why_no_base));
  for (const auto& [patch, bytes, tensor] : row.patches) {
    text +=
        fmt::format("  word {}: {:08x}, step {}: {}\n", patch.offset, patch.initial, patch.step,
                    tensor.empty() ? "holds a fixed address against the base"
                                   : fmt::format("follows '{}', {} bytes a layer", tensor, bytes));
  }
  return text;
}

Report describe(const AuditFlags& flags, const Audit& audit) {
  Report report{table_line("phase", {}, ""), to_json(audit)};
  for (std::size_t i = 0; i < audit.phases.size(); ++i) {
    const PhaseAudit& phase = audit.phases[i];
    report.text +=
        table_line(phase.runs > 1 ? fmt::format("{} x{}", i, phase.runs) : std::to_string(i),
                   figures({&phase}), phase.origin);
  }
  report.text += table_line("one layer", layer_figures(audit), "") +
                 total_line(flags.package, audit) + std::string(kLegend);
  if (!flags.phase) return report;
  require(*flags.phase >= 0 && *flags.phase < std::ssize(audit.phases),
          "'{}' has no phase {}; it has {}, counted from 0", flags.package, *flags.phase,
          audit.phases.size());
  for (const RowAudit& row : audit.phases[*flags.phase].rows) report.text += row_text(row);
  return report;
}

/// An operator may have more phases in one package than in the other, so each line sums them.
Report compare(const AuditFlags& flags, const Audit& ours, const Audit& theirs) {
  Report report{table_line("", {}, ""), to_json(ours)};
  report.json["against"] = to_json(theirs);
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
