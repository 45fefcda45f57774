#include "targets/ipu21/compile/line_planner.h"

#include <algorithm>
#include <numeric>

#include "targets/ipu21/compile/block_costs.h"
#include "targets/ipu21/target/pipeline.h"

namespace tw::ipu {
namespace {

/// A chip whose weights take more of its memory gets slower plans, so cuts avoid that if they can.
constexpr double kRoomyShare = 0.8;
/// How often the model is cut again, after a chip has turned out too full.
constexpr int kMostRecuts = 3;

std::int64_t bytes_sent(const mid::Program& plan) {
  std::int64_t bytes = 0;
  for (const mid::ValueId id : plan.links.sent) {
    const mid::Value& value = plan.values[id];
    for (int cell = 0; cell < value.layout.cells(); ++cell)
      bytes += value.layout.format(cell, value.dtype).bytes();
  }
  return bytes;
}

}  // namespace

Cycles BuiltLine::cycles() const {
  Cycles total = link_cycles;
  for (const auto& chip : chips) total += chip->built.cycles;
  return total;
}

Plan plan_of(const Build& built) {
  Plan plan{{}, {built.candidate.lowering.most_fragments}};
  for (const mid::Decision& decision : built.candidate.plan.decisions)
    plan.choices.emplace_back(decision.question, decision.chosen.answer);
  return plan;
}

LinePlanner::LinePlanner(const Share& whole, const CompileOptions& options, Stages& stages)
    : whole_(whole),
      options_(options),
      stages_(stages),
      divider_(whole),
      names_(mid::operator_names(whole.graph)) {}

LinePlanner::Bounds LinePlanner::pinned_bounds(const std::vector<Cut>& cuts) const {
  require(std::ssize(cuts) + 1 == options_.chips,
          "the plan's cuts are for {} chips, and not {}\n  help: use --chips {}, or remove 'cuts'",
          cuts.size() + 1, options_.chips, cuts.size() + 1);
  const passes::Blocks& blocks = divider_.blocks();
  Bounds bounds{0};
  for (const Cut& cut : cuts) {
    const auto is_there = [&](int block) {
      const auto [node, layer] = blocks.start(block);
      return Cut{names_.at(&whole_.graph.nodes[node]), layer} == cut;
    };
    int block = bounds.back() + 1;
    while (block < blocks.count() && !is_there(block)) ++block;
    require(
        block < blocks.count(),
        "chip {} cannot start at operator '{}', layer {}\n  help: a chip starts at a layer of a "
        "Repeat, or at a product, norm or attention, and later than the chip before; "
        "--save-plan writes an example",
        bounds.size(), cut.op, cut.layer);
    bounds.push_back(block);
  }
  bounds.push_back(blocks.count());
  return bounds;
}

std::optional<LinePlanner::Bounds> LinePlanner::balanced_bounds(std::int64_t most_bytes) {
  std::optional<Bounds> bounds = balance(costs_, options_.chips, most_bytes);
  if (!bounds) return {};
  bounds->insert(bounds->begin(), 0);
  bounds->push_back(divider_.blocks().count());
  return bounds;
}

LinePlanner::Bounds LinePlanner::first_bounds() {
  const int blocks = divider_.blocks().count();
  if (options_.chips == 1) return {0, blocks};
  require(blocks >= options_.chips,
          "the model has too few layers for {} chips\n  help: use at most --chips {}",
          options_.chips, blocks);
  options_.progress("choosing the cuts");
  if (costs_.empty()) costs_ = block_costs(whole_, divider_.blocks(), options_);
  // The least limit that some cuts keep to, if that is not the roomy one.
  const auto usable = static_cast<double>(options_.target.machine.usable_bytes());
  const auto roomy = static_cast<std::int64_t>(kRoomyShare * usable) * options_.target.tiles;
  if (const auto bounds = balanced_bounds(roomy)) return *bounds;
  std::int64_t too_few = roomy;
  std::int64_t enough = roomy + bytes_in(costs_);
  while (too_few + 1 < enough) {
    const std::int64_t middle = std::midpoint(too_few, enough);
    (balanced_bounds(middle) ? enough : too_few) = middle;
  }
  return balanced_bounds(enough).value();
}

std::int64_t LinePlanner::bytes_on(int chip, const Bounds& bounds) const {
  return bytes_in(std::span(costs_).subspan(bounds[chip], bounds[chip + 1] - bounds[chip]));
}

/// A chip with as many layers from the middle of the same Repeat, whose plan therefore suits.
std::optional<int> LinePlanner::earlier_twin(int chip, const Bounds& bounds,
                                             const Plan& plan) const {
  const passes::Blocks& blocks = divider_.blocks();
  if (chip + 1 == options_.chips) return {};
  for (int other = 1; other < chip; ++other) {
    const auto [node, layer] = blocks.start(bounds[other]);
    if (layer > 0 && node == blocks.start(bounds[chip + 1]).node &&
        bounds[other + 1] - bounds[other] == bounds[chip + 1] - bounds[chip] &&
        plan.for_chip(other, options_.chips) == plan.for_chip(chip, options_.chips))
      return other;
  }
  return {};
}

BuiltLine LinePlanner::build(const Bounds& bounds, const Plan& plan, int& chip) {
  BuiltLine line;
  for (chip = 0; chip < options_.chips; ++chip) {
    const std::optional<int> twin = earlier_twin(chip, bounds, plan);
    ChipJob& job = *line.chips.emplace_back(std::make_unique<ChipJob>(
        divider_.share(bounds[chip], bounds[chip + 1]),
        twin ? plan_of(line.chips[*twin]->built) : plan.for_chip(chip, options_.chips), options_,
        stages_));
    job.built = twin ? job.search.run_like(line.chips[*twin]->built) : job.search.run();
    if (chip == 0) continue;
    const auto [node, layer] = divider_.blocks().start(bounds[chip]);
    line.cuts.push_back({names_.at(&whole_.graph.nodes[node]), layer});
    line.link_cycles += link_cycles(options_.target.machine, options_.chips,
                                    bytes_sent(line.chips[chip - 1]->built.candidate.plan));
  }
  return line;
}

BuiltLine LinePlanner::run(const Plan& plan) {
  Bounds bounds = plan.cuts.empty() ? first_bounds() : pinned_bounds(plan.cuts);
  for (int recuts = 0;; ++recuts) {
    int chip = 0;
    try {
      return build(bounds, plan, chip);
    } catch (const mid::DoesNotFit& error) {
      if (options_.chips == 1) throw;
      const std::optional<Bounds> leaner = plan.cuts.empty() && recuts < kMostRecuts
                                               ? balanced_bounds(bytes_on(chip, bounds) - 1)
                                               : std::nullopt;
      if (!leaner)
        throw mid::DoesNotFit(fmt::format("{}\n  note: that is on chip {}", error.what(), chip));
      bounds = *leaner;
    }
  }
}

bool LinePlanner::fits_easily() {
  if (divider_.blocks().count() < options_.chips) return false;
  try {
    const Bounds bounds = first_bounds();
    for (int chip = 0; chip < options_.chips; ++chip) {
      if (earlier_twin(chip, bounds, {})) continue;
      const Share share = divider_.share(bounds[chip], bounds[chip + 1]);
      if (!Search(share, {}, options_, stages_).fits_easily()) return false;
    }
    return true;
  } catch (const mid::DoesNotFit&) {
    return false;
  }
}

}  // namespace tw::ipu
