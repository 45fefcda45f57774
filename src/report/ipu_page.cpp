#include "report/ipu_page.h"

#include "report/ipu_advice.h"
#include "report/ipu_memory.h"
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
          {"waiting", split.waiting}};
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

Json timeline_json(const ipu::Package& package, const ipu::audit::Profile& profile,
                   const Breakdown& breakdown) {
  Json steps = Json::array();
  for (const Breakdown::Step& step : breakdown.steps) {
    steps.push_back({{"op", step.op},
                     {"kernel", step.kernel},
                     {"rearranges", step.rearranges},
                     {"phase", step.phase}});
  }
  Json loops = Json::array();
  for (const ipu::Loop& loop : package.loops)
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
Json estimates_json(const ipu::Package& package, const Breakdown& breakdown,
                    const ipu::audit::Audit& audit) {
  Json list = Json::array();
  if (!package.notes) return list;
  for (const ipu::Notes::Phase& phase : package.notes->phases) {
    const Breakdown::Step& step = breakdown.steps[phase.step];
    if (step.phase < 0) continue;
    ipu::Cycles horizon = audit.phases[step.phase].horizon;
    const int second = phase.steps > 1 ? breakdown.steps[phase.step + 1].phase : -1;
    if (second >= 0)
      horizon += package.target.machine.barrier_cycles + audit.phases[second].horizon;
    list.push_back({{"phase", step.phase},
                    {"op", step.op},
                    {"runs", audit.phases[step.phase].runs},
                    {"estimate", phase.estimate - package.target.machine.barrier_cycles},
                    {"horizon", horizon},
                    {"payload_bytes", phase.payload_bytes},
                    {"fragments", phase.fragments}});
  }
  return list;
}

/// Single rows and patches would outweigh the rest of the page, so they are only counted.
Json patches_json(const Breakdown& breakdown, const ipu::audit::Audit& audit) {
  Json phases = Json::array();
  for (const Breakdown::Step& step : breakdown.steps) {
    if (step.phase < 0) continue;
    const ipu::audit::PhaseAudit& phase = audit.phases[step.phase];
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
  return {{"phases", phases}, {"layer", layer_figures(audit)}, {"delay", total_delay(audit)}};
}

}  // namespace

std::string ipu_page(const ipu::Package& package, const ipu::audit::Profile& profile,
                     const IpuContext& context) {
  const ipu::Timing& timing = profile.timing;
  const ipu::audit::Efficiency efficiency(package, timing, context.items);
  const Breakdown breakdown = break_down(package, profile);
  const ipu::audit::Audit audit = ipu::audit::audit(package, timing);
  return assemble_page("ipu.html",
                       {{"title", context.title},
                        {"tiles", package.target.tiles},
                        {"precision", precision_flag(package.precision)},
                        {"host_nodes", context.host_nodes},
                        {"has_notes", package.notes.has_value()},
                        {"clock_hz", package.target.machine.clock_hz},
                        {"machine_changes", differences(package.target.machine)},
                        {"audit_command", context.audit ? context.audit->text() : ""},
                        {"cycles", timing.total},
                        {"estimated_cycles", package.estimated_cycles},
                        {"against_hardware", efficiency.trust},
                        {"efficiency", to_json(efficiency)},
                        {"assumed_cycles", timing.assumed.total()},
                        {"critical_path", split_json(timing.critical_path)},
                        {"average_tile", split_json(timing.average_tile)},
                        {"kernels", breakdown.kernels},
                        {"advice", ranked(advise(package, timing, breakdown, context.trials))},
                        {"operators", operators_json(context.explain, breakdown)},
                        {"kinds", kinds_json(breakdown)},
                        {"timeline", timeline_json(package, profile, breakdown)},
                        {"estimates", estimates_json(package, breakdown, audit)},
                        {"patches", patches_json(breakdown, audit)},
                        {"memory", memory_json(package, breakdown)}});
}

}  // namespace tw::report
