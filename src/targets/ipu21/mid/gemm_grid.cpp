#include "targets/ipu21/mid/gemm_grid.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <set>

#include "targets/ipu21/mid/choices.h"
#include "targets/ipu21/mid/traffic.h"
#include "targets/ipu21/target/cost.h"

namespace tw::ipu::mid {
namespace {

constexpr std::size_t kFittingRivals = 24;
constexpr std::size_t kLargerRivals = 8;

std::int64_t strip_of(const GemmProblem& problem) { return kPanelBytes / size_of(problem.dtype); }

std::int64_t largest_part(std::int64_t extent, std::int64_t parts, std::int64_t unit) {
  return std::min(extent, ceil_div(ceil_div(extent, unit), parts) * unit);
}

/// The fewest parts that give each possible size of part; if `paired`, also the fewest even number.
std::vector<std::int64_t> useful_part_counts(std::int64_t units, std::int64_t most,
                                             bool paired = false) {
  std::vector<std::int64_t> counts{1};
  for (std::int64_t parts = 2; parts <= std::min(units, most); ++parts) {
    const bool smaller = ceil_div(units, parts) < ceil_div(units, counts.back());
    if (smaller || (paired && parts % 2 == 0 && counts.back() == parts - 1))
      counts.push_back(parts);
  }
  return counts;
}

/// More row parts never cost a tile anything, so only the most, and the most in pairs, are tried.
std::set<std::int64_t> useful_row_counts(std::int64_t rows, std::int64_t most) {
  const auto fewest_like = [&](std::int64_t parts) {
    return ceil_div(rows, ceil_div(rows, parts));
  };
  std::set<std::int64_t> counts{fewest_like(most)};
  if (const std::int64_t even = round_down(std::min(most, rows), 2); even > 0)
    counts.insert(round_up(fewest_like(even), 2));
  return counts;
}

std::vector<RatedGrid> rate_all(const GemmProblem& problem, const Target& target) {
  const int tiles = target.tiles;
  const std::int64_t strips = ceil_div(problem.inner, strip_of(problem));
  const std::int64_t panels = ceil_div(problem.columns, kPanelColumns);
  std::vector<RatedGrid> all;
  for (const std::int64_t batch : useful_part_counts(problem.batch, tiles)) {
    for (const std::int64_t inner : useful_part_counts(strips, tiles / batch)) {
      for (const std::int64_t columns : useful_part_counts(panels, tiles / batch / inner, true)) {
        for (const std::int64_t rows :
             useful_row_counts(problem.rows, tiles / batch / inner / columns)) {
          const GemmGrid grid{batch, rows, columns, inner};
          const GemmShard shard(problem, grid, target.machine);
          all.push_back({grid, shard.cycles(), shard.bytes()});
        }
      }
    }
  }
  std::ranges::stable_sort(all, {}, &RatedGrid::cycles);
  return all;
}

std::vector<RatedGrid> shortlist(std::vector<RatedGrid> all, std::int64_t scratch_bytes) {
  std::vector<RatedGrid> chosen;
  const auto take = [&](std::int64_t most_bytes, std::size_t count) {
    std::erase_if(all, [&](const RatedGrid& rated) {
      if (count == 0 || rated.bytes > most_bytes) return false;
      --count;
      chosen.push_back(rated);
      return true;
    });
  };
  take(std::max(scratch_bytes, std::ranges::min(all, {}, &RatedGrid::bytes).bytes),
       1 + kFittingRivals);
  const RatedGrid best = chosen[0];
  std::erase_if(all, [&](const RatedGrid& rated) {
    return rated.bytes > best.bytes && rated.cycles >= best.cycles;
  });
  for (const int eighths : {7, 6, 4}) take(best.bytes * eighths / 8, 1);
  for (const int eighths : {9, 10, 12, 16}) take(scratch_bytes * eighths / 8, kLargerRivals / 4);
  std::stable_sort(chosen.begin() + 1, chosen.end(),
                   [](const RatedGrid& a, const RatedGrid& b) { return a.cycles < b.cycles; });
  return chosen;
}

Cycles best_delivery(const OperandCell& cell, bool constant) {
  if (constant) return cell.estimate_as_constant();
  Cycles best = std::numeric_limits<Cycles>::max();
  for (const Route route : general_routes(cell.format.dtype))
    best = std::min(best, cell.estimate(route));
  return best;
}

}  // namespace

bool is_possible(const GemmGrid& grid, const GemmProblem& problem, int tiles) {
  return std::max({grid.batch, grid.rows, grid.columns, grid.inner}) <= tiles &&
         grid.batch * grid.rows * grid.columns * grid.inner <= tiles &&
         grid.batch <= problem.batch && grid.rows <= problem.rows &&
         grid.columns <= ceil_div(problem.columns, kPanelColumns) &&
         grid.inner <= ceil_div(problem.inner, strip_of(problem));
}

GemmShard::GemmShard(const GemmProblem& problem, const GemmGrid& grid, const Machine& machine)
    : machine_(machine),
      problem_(problem),
      grid_(grid),
      extent_{ceil_div(problem.batch, grid.batch), ceil_div(problem.rows, grid.rows),
              largest_part(problem.columns, grid.columns, kPanelColumns)},
      inner_(largest_part(problem.inner, grid.inner, strip_of(problem))),
      product_{problem.sum_type(), Order::kOutput, extent_} {}

OperandCell GemmShard::left(Pairing pairing) const {
  return {machine_,
          {problem_.dtype, Order::kPanels, {extent_[kMatrix], extent_[kRow], inner_}},
          grid_.columns,
          pairing == Pairing::kLeft && grid_.columns % 2 == 0};
}

OperandCell GemmShard::right(Pairing pairing) const {
  return {machine_,
          {problem_.dtype, Order::kWeights, {extent_[kMatrix], extent_[kColumn], inner_}},
          grid_.rows,
          pairing == Pairing::kRight && grid_.rows % 2 == 0};
}

ShardFormat GemmShard::piece(SumSplit split) const {
  return {product_.dtype,
          Order::kOutput,
          {extent_[kMatrix], ceil_div(extent_[kRow], split.rows),
           largest_part(extent_[kColumn], split.columns, kPanelColumns)}};
}

SumSplit GemmShard::even_split() const {
  SumSplit best;
  // Whole panels are contiguous, so ties go to cutting columns.
  for (std::int64_t across = 1;
       across <= std::min(grid_.inner, ceil_div(extent_[kColumn], kPanelColumns)); ++across) {
    const SumSplit split{std::min(grid_.inner / across, extent_[kRow]), across};
    if (piece(split).bytes() <= piece(best).bytes()) best = split;
  }
  return best;
}

Cycles GemmShard::operand_cycles(Pairing pairing) const {
  return empty_phase(machine_) + best_delivery(left(pairing), problem_.left_is_constant) +
         best_delivery(right(pairing), problem_.right_is_constant);
}

Cycles GemmShard::reduction_cycles(SumSplit split) const {
  const ShardFormat result = piece(split);
  const Cycles onward = gather_cycles(result.bytes(), result.bytes() / kPanelBytes);
  if (grid_.inner == 1) return onward;
  return 2 * empty_phase(machine_) +
         cycles_on(machine_, Family::kCopy, cycles::copy(result.bytes())) +
         result.bytes() * (grid_.inner - 1) / kWordBytes +
         sum_cycles(machine_, result, grid_.inner) + onward;
}

Cycles GemmShard::cycles() const {
  const Price kernel = price({.kernel = Kernel::kGemm,
                              .dtype = problem_.dtype,
                              .rows = static_cast<std::int32_t>(extent_[kRow]),
                              .columns = static_cast<std::int32_t>(extent_[kColumn]),
                              .inner = static_cast<std::int32_t>(inner_),
                              .operands = {Operand{.wide = problem_.wide_sums}}},
                             machine_);
  return std::min(operand_cycles(Pairing::kLeft), operand_cycles(Pairing::kRight)) +
         extent_[kMatrix] * kernel.cycles + reduction_cycles(even_split());
}

std::int64_t GemmShard::bytes() const {
  const std::int64_t operands = left({}).format.bytes() + right({}).format.bytes();
  const std::int64_t stack = grid_.inner == 1 ? 0 : piece(even_split()).bytes() * (grid_.inner + 1);
  return product_.bytes() + std::max(operands, stack);
}

Cycles sum_cycles(const Machine& machine, const ShardFormat& result, std::int64_t partials) {
  return result.extent[kMatrix] *
         cycles_on(machine, Family::kSum,
                   in_type(cycles::sum(result.matrix_bytes() / result.element_bytes(), partials),
                           result.dtype));
}

const std::vector<RatedGrid>& GridShortlists::find(const GemmProblem& problem, const Target& target,
                                                   std::int64_t scratch_bytes) {
  const std::lock_guard lock(mutex_);
  std::vector<RatedGrid>& found = known_[{problem, scratch_bytes}];
  if (found.empty()) found = shortlist(rate_all(problem, target), scratch_bytes);
  return found;
}

}  // namespace tw::ipu::mid
