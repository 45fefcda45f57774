#include "targets/ipu21/audit/figures.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace tw::ipu::audit {
namespace {

Json row_json(const RowAudit& row) {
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

Json sends_json(const SendTotals& sends) {
  Json rows = Json::array();
  for (const auto& [transitions, count] : sends.rows_by_transitions)
    rows.push_back({{"transitions", transitions}, {"rows", count}});
  return {{"fixed_words", sends.fixed_words},
          {"moving_words", sends.moving_words},
          {"fixed_messages", sends.fixed_messages},
          {"moving_messages", sends.moving_messages},
          {"rows_by_transitions", rows}};
}

}  // namespace

Json figures(const std::vector<const PhaseAudit*>& phases) {
  Json total = Json::object();
  for (const Figure& column : kFigures) total[column.key] = 0;
  for (const PhaseAudit* p : phases) {
    const Cycles delay = std::ranges::max(p->patch_delays);
    const std::array<std::int64_t, kFigures.size()> values{
        p->repeat_patch_words,  p->longest_repeat_list,
        p->sharing_patch_words, p->longest_sharing_list,
        p->tiles_patching,      p->tiles_with_base,
        p->base_switches,       p->horizon,
        p->barrier + delay,     delay};
    for (std::size_t i = 0; i < values.size(); ++i) {
      const auto so_far = total[kFigures[i].key].get<std::int64_t>();
      total[kFigures[i].key] =
          kFigures[i].is_longest ? std::max(so_far, values[i]) : so_far + values[i];
    }
  }
  return total;
}

Json layer_figures(const Audit& audit, std::optional<std::size_t> chip) {
  const auto repeats = [](const PhaseAudit& p) { return p.runs > 1; };
  const auto first = std::ranges::find_if(audit.phases, repeats);
  if (!chip && first != audit.phases.end()) chip = first->chip;
  return figures(
      phases_where(audit, [&](const PhaseAudit& p) { return p.chip == chip && repeats(p); }));
}

Cycles total_delay(const Audit& audit) {
  Cycles total = 0;
  for (const PhaseAudit& phase : audit.phases)
    total = std::accumulate(phase.patch_delays.begin(), phase.patch_delays.end(), total);
  return total;
}

double words_per_message(const RowAudit& row) {
  return row.patched_messages == 0 ? 0
                                   : static_cast<double>(row.patches.size()) / row.patched_messages;
}

std::string cause_of_delay(const PhaseAudit& phase) {
  if (std::ranges::max(phase.patch_delays) == 0) return {};
  if (phase.longest_sharing_list > phase.longest_repeat_list)
    return "rows did not fit, and share copies";
  const RowAudit& row = *std::ranges::max_element(
      phase.rows, {}, [](const RowAudit& each) { return each.patches.size(); });
  std::string cause = fmt::format(
      "tile {} {}", index_of(row.tile),
      row.stationary_words > 0 ? "sends fixed and moving words in one row" : "sends moving words");
  if (const auto again = std::ssize(row.patches) - row.patched_messages; again > 0) {
    cause += fmt::format(
        "; {} of its {} patches are in sendpicps, which state a running send's address again",
        again, row.patches.size());
  }
  return cause;
}

Json audit_json(const Audit& audit) {
  Json phases = Json::array();
  for (const PhaseAudit& phase : audit.phases) {
    Json entry = figures({&phase});
    entry.update({{"phase", phases.size()},
                  {"origin", phase.origin},
                  {"chip", phase.chip},
                  {"runs", phase.runs},
                  {"sends", sends_json(phase.sends)},
                  {"patch_delays", phase.patch_delays},
                  {"cause", cause_of_delay(phase)},
                  {"rows", Json::array()}});
    for (const RowAudit& row : phase.rows) entry["rows"].push_back(row_json(row));
    phases.push_back(std::move(entry));
  }
  return {{"cycles", audit.cycles},
          {"cycles_are", "modelled"},
          {"hypothetical", audit.machine.is_hypothetical()},
          {"patch_delay", total_delay(audit)},
          {"layer", layer_figures(audit)},
          {"phases", phases}};
}

}  // namespace tw::ipu::audit
