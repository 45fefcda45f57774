#include "targets/ipu21/compile/explain.h"

#include <algorithm>

#include "support/parallel.h"
#include "targets/ipu21/compile/compiler.h"

namespace tw::ipu {
namespace {

/// For each unit of effort, runners-up are scheduled until they add up to this many deliveries.
constexpr std::int64_t kScheduledDeliveries = 8'000'000;

Explanation describe(const Build& built, int runners_up, const std::string& only) {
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
    const bool wanted = decision.question.op.find(only) != std::string::npos;
    for (const mid::Option& option : mid::cheapest(decision.options)) {
      if (wanted && option.answer != decision.chosen.answer && std::ssize(answers) <= runners_up)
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

void price_runners_up(Explanation& explanation, const Build& built, Compiler& compiler,
                      const CompileOptions& options) {
  std::vector<std::pair<mid::Question, Explanation::Answer*>> rivals;
  for (Explanation::Operator& op : explanation.operators) {
    for (Explanation::Choice& choice : op.choices) {
      for (Explanation::Answer& answer : std::span(choice.answers).subspan(1))
        rivals.push_back({{op.name, choice.aspect}, &answer});
    }
  }
  const auto vary = [&](const auto& rival) {
    return compiler.search().vary(built.candidate, rival.first, rival.second->option.answer);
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
      rivals.size(), kScheduledDeliveries * options.effort / std::max<std::int64_t>(size, 1)));
  for (const auto& rival : rivals) {
    try {
      rival.second->scheduled =
          build(compiler.stages(), vary(rival).value(), options.exchange, &built).cycles;
    } catch (const mid::DoesNotFit&) {
      rival.second->fits = false;
    }
  }
}

}  // namespace

Explained explain(const graph::Graph& model, const CompileOptions& options,
                  const ExplainOptions& wanted) {
  Compiler compiler(model, options);
  if (wanted.against) compiler.check_operators(*wanted.against);
  const Build built = compiler.search().run();
  Explanation plan = describe(built, wanted.runners_up, wanted.only);
  price_runners_up(plan, built, compiler, options);
  std::optional<Explanation> against;
  if (wanted.against) {
    CompileOptions other = options;
    other.plan = *wanted.against;
    against = describe(Search(compiler.graph(), compiler.decoding(), compiler.calibration(), other,
                              compiler.stages())
                           .run(),
                       0, {});
  }
  return {compiler.emit(built), std::move(plan), std::move(against)};
}

}  // namespace tw::ipu
