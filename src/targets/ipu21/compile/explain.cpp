#include "targets/ipu21/compile/explain.h"

#include <algorithm>

#include "support/parallel.h"
#include "targets/ipu21/compile/compiler.h"

namespace tw::ipu {
namespace {

/// For each unit of effort, runners-up are scheduled until they add up to this many deliveries.
constexpr std::int64_t kScheduledDeliveries = 8'000'000;

Explanation describe(const Build& built, const ExplainOptions& wanted, const std::string& suffix) {
  const mid::Program& plan = built.candidate.plan;
  const low::Estimate& estimate = built.candidate.estimate;
  const Cycles barrier = plan.target.machine.barrier_cycles;
  Explanation result{{estimate.cycles, built.cycles}, {}, {}};
  std::map<std::string, std::size_t> position;
  const auto entry = [&](const std::string& name) -> Explanation::Operator& {
    const auto [found, fresh] = position.try_emplace(name, result.operators.size());
    return fresh ? result.operators.emplace_back(Explanation::Operator{name})
                 : result.operators[found->second];
  };
  for (std::uint32_t i = 0; i < plan.main_ops(); ++i) {
    Explanation::Operator& op = entry(plan.ops[i].name);
    op.repeats = std::max(op.repeats, loop_around(plan.loops, i).count);
    op.prices.low += estimate.by_op[i];
    op.prices.scheduled += built.by_op[i];
  }
  for (std::uint32_t i = 0; i < plan.main_ops(); ++i) {
    const auto* compute = std::get_if<mid::Compute>(&plan.ops[i].work);
    Cycles exchange = 0;
    if (const auto found = built.horizons.find(i); found != built.horizons.end()) {
      for (const Cycles horizon : found->second)
        exchange += (barrier + horizon) * loop_around(plan.loops, i).count;
    }
    result.kernels["exchange"] += exchange;
    result.kernels[compute ? name_of(compute->call) : "copies"] += built.by_op[i] - exchange;
  }
  for (const mid::Decision& decision : plan.decisions) {
    if (plan.prompt && decision.question.op.ends_with(mid::kPromptSuffix)) continue;
    std::vector<Explanation::Answer> answers{{decision.chosen, estimate.cycles, built.cycles}};
    const bool is_wanted = (decision.question.op + suffix).find(wanted.only) != std::string::npos;
    for (const mid::Option& option : mid::cheapest(decision.options)) {
      if (is_wanted && option.answer != decision.chosen.answer &&
          std::ssize(answers) <= wanted.runners_up)
        answers.push_back({option});
    }
    entry(decision.question.op).choices.push_back({decision.question.aspect, std::move(answers)});
  }
  int number = 0;
  for (const low::Estimate::Phase& phase : estimate.phases) {
    if (phase.op >= plan.main_ops()) break;
    const std::vector<Cycles>& horizons = built.horizons.at(phase.op);
    result.phases.push_back({number, plan.ops[phase.op].name, phase.repeats, phase.payload_bytes,
                             phase.fragments, phase.cycles - barrier,
                             horizons[0] + (horizons.size() > 1 ? barrier + horizons[1] : 0)});
    number += static_cast<int>(horizons.size());
  }
  return result;
}

void price_runners_up(Explanation& explanation, ChipJob& job, Stages& stages,
                      const CompileOptions& options) {
  const Build& built = job.built;
  std::vector<std::pair<mid::Question, Explanation::Answer*>> rivals;
  for (Explanation::Operator& op : explanation.operators) {
    for (Explanation::Choice& choice : op.choices) {
      for (Explanation::Answer& answer : std::span(choice.answers).subspan(1))
        rivals.push_back({{op.name, choice.aspect}, &answer});
    }
  }
  const auto vary = [&](const auto& rival) {
    return job.search.vary(built.candidate, rival.first, rival.second->option.answer);
  };
  options.progress(fmt::format("explaining: estimating {} runners-up", rivals.size()));
  parallel_for(std::ssize(rivals), [&](std::int64_t i) {
    const auto candidate = vary(rivals[i]);
    if (!candidate) return;
    if (candidate->is_priced()) rivals[i].second->low = candidate->estimate.cycles;
    rivals[i].second->fits = candidate->excess_bytes <= built.candidate.excess_bytes;
  });

  // The closest calls come first, where the planner expected a gain or the low estimate does.
  std::erase_if(rivals,
                [](const auto& rival) { return !rival.second->low || !rival.second->fits; });
  std::ranges::stable_sort(rivals, {}, [](const auto& rival) { return *rival.second->low; });
  const std::int64_t size = options.target.tiles * std::ssize(built.program.steps) +
                            built.candidate.estimate.deliveries();
  rivals.resize(std::min<std::size_t>(
      rivals.size(),
      kScheduledDeliveries * options.effort / options.chips / std::max<std::int64_t>(size, 1)));
  for (const auto& rival : rivals) {
    try {
      rival.second->scheduled = build(stages, vary(rival).value(), options.exchange, &built).cycles;
    } catch (const mid::DoesNotFit&) {
      rival.second->fits = false;
    }
  }
}

/// Adds a chip, whose operators' names get the `suffix`, to the chips before it.
void append(Explanation chip, const std::string& suffix, int first_phase, Explanation& whole) {
  whole.total = {whole.total.low + chip.total.low, whole.total.scheduled + chip.total.scheduled};
  for (Explanation::Operator& op : chip.operators)
    whole.operators.emplace_back(std::move(op)).name += suffix;
  for (Explanation::Phase& phase : chip.phases) {
    phase.number += first_phase;
    whole.phases.emplace_back(std::move(phase)).op += suffix;
  }
  for (const auto& [kernel, cycles] : chip.kernels) whole.kernels[kernel] += cycles;
}

Explanation describe(BuiltLine& line, const ExplainOptions& wanted, Stages& stages,
                     const CompileOptions& options) {
  Explanation whole{{line.link_cycles, line.link_cycles}, {}, {}};
  if (options.chips > 1) whole.kernels["links"] = line.link_cycles;
  int phases = 0;
  for (int chip = 0; chip < options.chips; ++chip) {
    ChipJob& job = *line.chips[chip];
    const std::string suffix = chip_suffix(chip, options.chips);
    Explanation own = describe(job.built, wanted, suffix);
    if (wanted.runners_up > 0) price_runners_up(own, job, stages, options);
    append(std::move(own), suffix, phases, whole);
    for (const auto& [op, horizons] : job.built.horizons)
      phases += op < job.built.candidate.plan.main_ops() ? static_cast<int>(horizons.size()) : 0;
  }
  return whole;
}

}  // namespace

Explained explain(const graph::Graph& model, const CompileOptions& options,
                  const ExplainOptions& wanted) {
  Compiler compiler(model, options);
  if (wanted.against) compiler.check_operators(*wanted.against);
  BuiltLine line = compiler.search(options.plan);
  Explanation plan = describe(line, wanted, compiler.stages(), options);
  std::optional<Explanation> against;
  if (wanted.against) {
    // Folding is done before any search, so a plan that differs in that needs its own graph.
    CompileOptions own = options;
    own.plan = *wanted.against;
    own.dump_stage.clear();
    std::optional<Compiler> second;
    const bool differs =
        own.plan.folds_norms.value_or(compiler.folds_norms()) != compiler.folds_norms();
    Compiler& suited = differs ? second.emplace(model, own) : compiler;
    BuiltLine other = suited.search(own.plan);
    against = describe(other, {.runners_up = 0}, suited.stages(), options);
  }
  return {compiler.emit(std::move(line)), std::move(plan), std::move(against)};
}

}  // namespace tw::ipu
