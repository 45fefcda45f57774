#include "report/ipu_page.h"

#include <numeric>

#include "report/ipu_advice.h"
#include "report/ipu_memory.h"
#include "report/ipu_pipeline.h"
#include "report/page.h"
#include "targets/ipu21/audit/efficiency.h"
#include "targets/ipu21/audit/figures.h"
#include "targets/ipu21/package/machine_file.h"

namespace tw::report {
namespace {

Json split_json(const ipu::Timing::Split& split) {
  return {{"compute", split.compute},
          {"exchange", split.exchange},
          {"patching", split.patching},
          {"waiting", split.waiting},
          {"links", split.links}};
}

Json operators_json(const std::optional<Command>& explain, const Breakdown& breakdown) {
  Json list = Json::array();
  for (const Breakdown::Operator& op : breakdown.operators) {
    Json choices = Json::array();
    for (const auto& choice : op.choices)
      choices.push_back({{"aspect", choice.aspect}, {"answer", choice.answer}});
    list.push_back(split_json(op.path));
    list.back().update({{"name", op.title},
                        {"type", op.type},
                        {"repeats", op.repeats},
                        {"cycles", op.cycles()},
                        {"estimate", op.estimate ? Json(*op.estimate) : Json()},
                        {"assumed", op.assumed},
                        {"rearranging", op.rearranging},
                        {"mean_rearranging", op.mean_rearranging},
                        {"tiles", op.tiles},
                        {"choices", choices},
                        {"explain", explain ? explain->with({"--operator", op.name}).text() : ""}});
  }
  return list;
}

Json kinds_json(const Breakdown& breakdown) {
  Json list = Json::array();
  for (const Breakdown::Kind& kind : breakdown.kinds) {
    list.push_back({{"name", kind.title},
                    {"op", kind.operators[0]},
                    {"count", kind.operators.size()},
                    {"cycles", kind.cycles},
                    {"assumed", kind.assumed}});
  }
  return list;
}

Json timeline_json(const ipu::Chip& chip, const ipu::audit::Profile& profile,
                   const Breakdown& breakdown) {
  Json steps = Json::array();
  for (const Breakdown::Step& step : breakdown.steps) {
    steps.push_back({{"op", step.op},
                     {"kernel", step.kernel},
                     {"rearranges", step.rearranges},
                     {"phase", step.phase}});
  }
  Json loops = Json::array();
  for (const ipu::Loop& loop : chip.loops)
    loops.push_back({{"first", loop.first}, {"end", loop.end}, {"count", loop.count}});
  Json runs = Json::array();
  for (const ipu::audit::Profile::Run& run : profile.runs) {
    runs.push_back({{"step", run.step},
                    {"iteration", run.iteration},
                    {"work", run.work},
                    {"rows", run.rows},
                    {"tile", run.critical_tile},
                    {"start", run.start},
                    {"path", run.path},
                    {"release", run.release()},
                    {"end", run.end()}});
  }
  return {{"steps", steps}, {"loops", loops}, {"runs", runs}, {"columns", profile.columns}};
}

/// As `explain` gives them: without the barrier before, but with the one inside a split phase.
Json estimates_json(const ipu::Chip& chip, const Breakdown& breakdown,
                    const ipu::audit::Audit& audit) {
  Json list = Json::array();
  if (!chip.notes) return list;
  for (const ipu::Notes::Phase& phase : chip.notes->phases) {
    const Breakdown::Step& step = breakdown.steps[phase.step];
    if (step.phase < 0) continue;
    ipu::Cycles horizon = audit.phases[step.phase].horizon;
    const int second = phase.steps > 1 ? breakdown.steps[phase.step + 1].phase : -1;
    if (second >= 0) horizon += chip.target.machine.barrier_cycles + audit.phases[second].horizon;
    list.push_back({{"phase", step.phase},
                    {"op", step.op},
                    {"runs", audit.phases[step.phase].runs},
                    {"estimate", phase.estimate - chip.target.machine.barrier_cycles},
                    {"horizon", horizon},
                    {"payload_bytes", phase.payload_bytes},
                    {"fragments", phase.fragments}});
  }
  return list;
}

/// Single rows and patches would outweigh the rest of the page, so they are only counted.
Json patches_json(const Breakdown& breakdown, const ipu::audit::Audit& audit, std::size_t chip) {
  Json phases = Json::array();
  ipu::Cycles delay = 0;
  for (const Breakdown::Step& step : breakdown.steps) {
    if (step.phase < 0) continue;
    const ipu::audit::PhaseAudit& phase = audit.phases[step.phase];
    delay = std::accumulate(phase.patch_delays.begin(), phase.patch_delays.end(), delay);
    std::map<std::string_view, int> reasons;
    std::map<std::string_view, int> followed;
    for (const ipu::audit::RowAudit& row : phase.rows) {
      if (!row.uses_base) ++reasons[row.why_no_base];
      for (const ipu::audit::PatchTrace& patch : row.patches) ++followed[patch.tensor];
    }
    phases.push_back(ipu::audit::figures({&phase}));
    phases.back().update({{"phase", step.phase},
                          {"op", step.op},
                          {"runs", phase.runs},
                          {"patch_delays", phase.patch_delays},
                          {"rows_without_base", reasons},
                          {"words_by_tensor", followed}});
  }
  return {{"phases", phases}, {"layer", layer_figures(audit, chip)}, {"delay", delay}};
}

/// What the page shows of one chip at a time.
Json chip_views_json(const ipu::Chip& chip, const ipu::audit::Profile& profile,
                     const Breakdown& breakdown, const ipu::audit::Audit& audit, std::size_t number,
                     const IpuContext& context) {
  return {{"chip", number},
          {"has_notes", chip.notes.has_value()},
          {"kernels", breakdown.kernels},
          {"operators", operators_json(context.explain, breakdown)},
          {"kinds", kinds_json(breakdown)},
          {"timeline", timeline_json(chip, profile, breakdown)},
          {"estimates", estimates_json(chip, breakdown, audit)},
          {"patches", patches_json(breakdown, audit, number)},
          {"memory", memory_json(chip, breakdown)}};
}

}  // namespace

std::string ipu_page(const ipu::Package& package, const ipu::audit::PipelineProfile& profile,
                     const IpuContext& context) {
  const ipu::PipelineTiming& timing = profile.timing;
  const ipu::Machine& machine = package.target().machine;
  const ipu::audit::Efficiency efficiency(package, timing, context.items);
  const std::vector<Breakdown> breakdowns = break_down(package, profile);
  const ipu::audit::Audit audit = ipu::audit::audit(package, timing);
  const std::size_t slowest =
      std::ranges::max_element(timing.chips, {}, &ipu::Timing::total) - timing.chips.begin();
  Json data{{"title", context.title},
            {"tiles", package.target().tiles},
            {"precision", precision_flag(package.precision)},
            {"host_nodes", context.host_nodes},
            {"clock_hz", machine.clock_hz},
            {"machine_changes", differences(machine)},
            {"audit_command", context.audit ? context.audit->text() : ""},
            {"cycles", timing.total},
            {"estimated_cycles", estimated_cycles(package)},
            {"against_hardware", efficiency.trust},
            {"efficiency", to_json(efficiency)},
            {"assumed_cycles", timing.assumed.total()},
            {"critical_path", split_json(timing.critical_path)},
            {"average_tile", split_json(timing.average_tile)},
            {"advice", ranked(advise(package, timing, breakdowns[slowest], context.trials))},
            {"pipeline", pipeline_json(package, timing)},
            {"other_chips", Json::array()}};
  for (std::size_t i = 0; i < package.chips.size(); ++i) {
    Json views =
        chip_views_json(package.chips[i], profile.chips[i], breakdowns[i], audit, i, context);
    i == slowest ? data.update(views) : data["other_chips"].push_back(std::move(views));
  }
  return assemble_page("ipu.html", data);
}

}  // namespace tw::report
