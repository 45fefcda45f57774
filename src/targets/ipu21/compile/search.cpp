#include "targets/ipu21/compile/search.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "support/parallel.h"
#include "targets/ipu21/mid/answer_text.h"
#include "targets/ipu21/mid/footprint.h"

namespace tw::ipu {
namespace {

// For each unit of effort. See Estimator::work_done.
constexpr int kTrials = 64;
constexpr std::int64_t kEstimatorWork = 25'000'000;
/// One finalist, unless the program has more deliveries than this: each is lowered and placed
/// whole.
constexpr std::int64_t kFinalistDeliveries = 2'500'000;
/// Trials that are priced side by side. Fixed, so that the plan does not depend on the machine.
constexpr std::size_t kTrialsAtOnce = 4;

/// How far the planner's estimate of a choice may be off: this share of it, plus a phase or two.
constexpr Cycles kMidErrorParts = 4;
constexpr Cycles kMidErrorCycles = 1000;
/// Likewise for the low estimate of a phase.
constexpr Cycles kLowErrorParts = 16;

constexpr int kMostAttempts = 6;
constexpr std::int64_t kMarginStep = kElementBytes;

/// Ever leaner and slower plans: the share of free memory that one product may take, and how often
/// one that needs more may be halved.
constexpr std::array<std::pair<double, int>, 9> kLeanness{
    {{0.8, 0}, {0.65, 0}, {0.5, 0}, {0.4, 0}, {0.3, 0}, {0.6, 4}, {0.4, 5}, {0.25, 6}, {0.12, 7}}};

const mid::Decision* find_decision(const mid::Program& plan, const mid::Question& question) {
  const auto found = std::ranges::find(plan.decisions, question, &mid::Decision::question);
  return found == plan.decisions.end() ? nullptr : &*found;
}

/// The first decision that did not get the answer that is pinned for it.
const mid::Decision* broken_pin(const mid::Program& plan, const mid::Choices& pinned) {
  const auto found = std::ranges::find_if(plan.decisions, [&](const mid::Decision& decision) {
    const auto pin = pinned.find(decision.question);
    return pin != pinned.end() && pin->second != decision.chosen.answer;
  });
  return found == plan.decisions.end() ? nullptr : &*found;
}

/// Drops the pins that have lapsed, and refuses any other that does not hold.
void require_pins(const mid::Program& plan, mid::Choices& pinned) {
  constexpr std::size_t kExamples = 7;
  for (const mid::Decision& decision : plan.decisions) {
    const auto pin = pinned.find(decision.question);
    if (pin == pinned.end() || pin->second == decision.chosen.answer) continue;
    const mid::Question precision{decision.question.op, Aspect::kPrecision};
    const bool has_left_fp8 = pinned.contains(precision) && !find_decision(plan, precision);
    if (relies_on_producer(pin->second) || has_left_fp8) pinned.erase(pin);
  }
  const mid::Decision* broken = broken_pin(plan, pinned);
  if (!broken) return;
  std::vector<std::string> examples;
  for (const mid::Option& option :
       std::span(broken->options).first(std::min(kExamples, broken->options.size())))
    examples.push_back(fmt::format("\"{}\"", to_text(broken->question.aspect, option.answer)));
  fail(
      "the plan gives operator '{}' the {} \"{}\", which is not possible for it on {} tiles\n"
      "  help: remove that choice, or use one such as {}",
      broken->question.op, name_of(broken->question.aspect),
      to_text(broken->question.aspect, pinned.at(broken->question)), plan.target.tiles,
      fmt::join(examples, ", "));
}

}  // namespace

Search::Search(const Share& share, const Plan& plan, const CompileOptions& options, Stages& stages)
    : share_(share),
      options_(options),
      stages_(stages),
      pinned_(plan.choices.begin(), plan.choices.end()),
      estimator_(options.cost_model, options.exchange.rules),
      margin_bytes_(kMarginStep / 2) {
  if (!plan.most_fragments.empty()) most_fragments_ = plan.most_fragments[0];
}

bool Search::keeps_pins(const Candidate& candidate) const {
  return broken_pin(candidate.plan, pinned_) == nullptr;
}

mid::Options Search::planning(double scratch_share, int most_halvings) {
  mid::Options result = share_.planning(options_.precision, scratch_share, most_halvings);
  result.choices = pinned_;
  result.pinned = &pinned_;
  result.shortlists = &shortlists_;
  return result;
}

Candidate Search::price(mid::Options planning, const low::Options& lowering) {
  mid::Program plan = mid::plan(share_.graph, options_.target, planning);
  Candidate candidate{std::move(planning), lowering, std::move(plan), {}};
  const std::int64_t usable = options_.target.machine.usable_bytes();
  const std::int64_t least = std::ranges::max(mid::peak_bytes(candidate.plan));
  if (least > usable) {
    candidate.excess_bytes = least + kMaxElements;  // Worse than any plan that might fit.
    return candidate;
  }
  candidate.estimate = estimator_.estimate(candidate.plan, lowering);
  for (int tile = 0; tile < options_.target.tiles; ++tile) {
    const std::int64_t rows = candidate.estimate.row_bytes[tile];
    const std::int64_t bytes =
        candidate.estimate.tensor_bytes[tile] + place::rows_end_for(rows) - kRowsStart;
    candidate.excess_bytes =
        std::max({candidate.excess_bytes, bytes + margin_bytes_ - usable, rows - kMostRowBytes});
  }
  return candidate;
}

std::optional<Candidate> Search::vary(const Candidate& base, const mid::Question& question,
                                      const mid::Answer& answer) {
  mid::Options planning = base.planning;
  planning.choices[question] = answer;
  Candidate candidate = price(std::move(planning), base.lowering);
  const mid::Decision* decision = find_decision(candidate.plan, question);
  if (!decision || decision->chosen.answer != answer) return {};
  return candidate;
}

/// The fastest of the planner's own plans that fits, or else the one that comes closest.
Candidate Search::first_candidate(std::size_t& leanness, const low::Options& lowering) {
  std::optional<Candidate> closest;
  for (std::size_t step = leanness; step < kLeanness.size(); ++step) {
    options_.progress("planning");
    Candidate candidate = price(planning(kLeanness[step].first, kLeanness[step].second), lowering);
    ++plans_estimated_;
    if (!closest) require_pins(candidate.plan, pinned_);
    if (closest && (!keeps_pins(candidate) || closest->rank() <= candidate.rank())) continue;
    closest = std::move(candidate);
    leanness = step;
    if (closest->excess_bytes == 0) break;
  }
  return std::move(closest).value();
}

std::vector<Search::Change> Search::most_promising(
    const Candidate& best, const std::map<mid::Question, std::vector<mid::Answer>>& tried) const {
  std::vector<std::pair<Cycles, Change>> ranked;
  const std::vector<mid::Answer> none;
  for (const mid::Decision& decision : best.plan.decisions) {
    if (pinned_.contains(decision.question)) continue;
    const auto found = tried.find(decision.question);
    const std::vector<mid::Answer>& done = found == tried.end() ? none : found->second;
    const auto next = std::ranges::find_if(decision.options, [&](const mid::Option& option) {
      return option.answer != decision.chosen.answer &&
             std::ranges::count(done, option.answer) == 0;
    });
    if (next == decision.options.end()) continue;
    const Cycles own = decision.chosen.estimate;
    const Cycles hope =
        own / kMidErrorParts + kMidErrorCycles - std::max<Cycles>(0, next->estimate - own);
    // Hope fades with each failure. A slower option is of use only to a plan that does not fit.
    if (hope > 0 || best.excess_bytes > 0)
      ranked.emplace_back(std::max<Cycles>(hope, 1) * decision.repeats / (1 + std::ssize(done)),
                          Change{decision.question, next->answer});
  }
  std::ranges::stable_sort(ranked, std::greater(), &std::pair<Cycles, Change>::first);
  std::vector<Change> changes;
  for (std::size_t i = 0; i < std::min(ranked.size(), kTrialsAtOnce); ++i)
    changes.push_back(ranked[i].second);
  return changes;
}

void Search::note_close_call(const Candidate& kept, const Candidate& rival, Change change) {
  if (rival.excess_bytes > kept.excess_bytes || !rival.is_priced()) return;
  std::set<std::uint64_t> common;
  for (const auto& phase : kept.estimate.phases) common.insert(phase.key);
  Cycles uncertain = 0;
  for (const auto& phase : rival.estimate.phases)
    uncertain += common.contains(phase.key) || phase.op >= rival.plan.main_ops()
                     ? 0
                     : phase.cycles * phase.repeats;
  const CloseCall call{std::move(change),
                       uncertain / kLowErrorParts -
                           (rival.estimate.weighted_cycles - kept.estimate.weighted_cycles)};
  if (call.hope <= 0) return;
  CloseCall& known = close_calls_.try_emplace(call.change.question, call).first->second;
  if (call.hope > known.hope) known = call;
}

Candidate Search::descend(Candidate best) {
  std::map<mid::Question, std::vector<mid::Answer>> tried;
  close_calls_.clear();
  const int most_trials = kTrials * options_.effort;
  const std::int64_t most_work = estimator_.work_done() + kEstimatorWork * options_.effort;
  for (int trials = 0; trials < most_trials && estimator_.work_done() < most_work;) {
    const std::vector<Change> changes = most_promising(best, tried);
    if (changes.empty()) break;
    options_.progress(
        fmt::format("searching: {} plans tried; the best is estimated at {} modelled cycles",
                    trials, best.estimate.cycles));
    std::vector<std::optional<Candidate>> found(changes.size());
    parallel_for(std::ssize(changes), [&](std::int64_t i) {
      found[i] = vary(best, changes[i].question, changes[i].answer);
    });
    trials += static_cast<int>(changes.size());
    plans_estimated_ += static_cast<int>(changes.size());

    std::optional<std::size_t> winner;
    for (std::size_t i = 0; i < changes.size(); ++i) {
      const bool allowed = found[i] && keeps_pins(*found[i]);
      if (allowed && found[i]->rank() < best.rank()) {
        // The gains that do not win now are tried again, on top of the one that does.
        if (!winner || found[i]->rank() < found[*winner]->rank()) winner = i;
        continue;
      }
      tried[changes[i].question].push_back(changes[i].answer);
      if (allowed) note_close_call(best, *found[i], changes[i]);
    }
    if (!winner) continue;
    const mid::Question& question = changes[*winner].question;
    const mid::Answer former = find_decision(best.plan, question)->chosen.answer;
    // The operator's other choices were tried under the former answer.
    std::erase_if(tried, [&](const auto& entry) {
      return entry.first.op == question.op && entry.first != question &&
             (question.aspect == Aspect::kGrid || question.aspect == Aspect::kMethod);
    });
    std::erase_if(close_calls_, [&](const auto& entry) { return entry.first.op == question.op; });
    tried[question].push_back(former);
    note_close_call(*found[*winner], best, {question, former});
    best = std::move(*found[*winner]);
  }
  return best;
}

Build Search::decide_close_calls(Build best) {
  std::vector<CloseCall> calls;
  calls.reserve(close_calls_.size());
  for (const auto& [question, call] : close_calls_) calls.push_back(call);
  std::ranges::stable_sort(calls, std::greater(), &CloseCall::hope);
  const std::int64_t size = std::max(best.candidate.estimate.deliveries(), kFinalistDeliveries);
  // A large program also pays for scheduling the winner again.
  const std::int64_t affordable =
      options_.effort * kFinalistDeliveries / size - (size > kFinalistDeliveries ? 1 : 0);
  calls.resize(std::clamp<std::int64_t>(affordable, 0, std::ssize(calls)));

  const auto attempt = [&](const Candidate& candidate,
                           const Build* lender) -> std::optional<Build> {
    ++plans_scheduled_;
    try {
      return build(stages_, candidate, options_.exchange, lender);
    } catch (const mid::DoesNotFit&) {
      return {};
    }
  };
  std::optional<Build> challenger;
  for (const auto& [change, hope] : calls) {
    const Build& leader = challenger ? *challenger : best;
    const auto rival = vary(leader.candidate, change.question, change.answer);
    if (!rival || !keeps_pins(*rival) || rival->excess_bytes > leader.candidate.excess_bytes)
      continue;
    auto built = attempt(*rival, &leader);
    if (built && built->weighted_cycles < leader.weighted_cycles) challenger = std::move(built);
  }
  if (challenger && challenger->borrows_rows) challenger = attempt(challenger->candidate, nullptr);
  return challenger && challenger->weighted_cycles < best.weighted_cycles ? std::move(*challenger)
                                                                          : std::move(best);
}

Candidate Search::cautious_candidate() {
  margin_bytes_ = 2 * kMarginStep;
  std::size_t leanness = 0;
  return first_candidate(leanness, {});
}

bool Search::fits_easily() && {
  const Candidate candidate = cautious_candidate();
  return candidate.excess_bytes == 0 && can_be_placed(candidate);
}

Build Search::run_like(const Build& twin) {
  const Candidate& other = twin.candidate;
  const mid::Options own = planning(other.planning.scratch_share, other.planning.most_halvings);
  std::optional<Build> built = build_like(
      stages_, {own, other.lowering, mid::plan(share_.graph, options_.target, own), other.estimate},
      twin);
  return built ? std::move(*built) : run();
}

Build Search::run() {
  low::Options lowering;
  lowering.most_fragments = most_fragments_.value_or(lowering.most_fragments);
  std::size_t leanness = 0;
  for (int attempt = 1;; ++attempt) {
    const Candidate candidate = descend(first_candidate(leanness, lowering));
    try {
      ++plans_scheduled_;
      Build built = build(stages_, candidate, options_.exchange);
      return options_.cost_model == low::CostModel::kPayload ? decide_close_calls(std::move(built))
                                                             : std::move(built);
    } catch (const mid::DoesNotFit& error) {
      const bool all_pinned =
          most_fragments_ &&
          std::ranges::all_of(candidate.plan.decisions,
                              [&](const mid::Decision& d) { return pinned_.contains(d.question); });
      if (all_pinned || !candidate.is_priced()) throw;
      if (attempt == kMostAttempts) {
        const Candidate last = cautious_candidate();
        if (last.excess_bytes > 0 || most_fragments_) throw;
        return build(stages_, last, options_.exchange);
      }
      if (!most_fragments_) lowering.most_fragments /= 3;
      if (dynamic_cast<const place::RowsDoNotFit*>(&error)) continue;
      margin_bytes_ += kMarginStep;
      if (candidate.excess_bytes > 0) leanness = std::min(leanness + 1, kLeanness.size() - 1);
    }
  }
}

}  // namespace tw::ipu
