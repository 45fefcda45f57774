#include "targets/ipu21/mid/gemm_grid.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <set>

#include "targets/ipu21/mid/choices.h"
#include "targets/ipu21/mid/position_grid.h"
#include "targets/ipu21/mid/traffic.h"
#include "targets/ipu21/target/cost.h"

namespace tw::ipu::mid {
namespace {

constexpr std::size_t kFittingRivals = 24;
constexpr std::size_t kLargerRivals = 8;

std::int64_t strip_of(const GemmProblem& problem) { return kPanelBytes / size_of(problem.dtype); }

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

std::set<std::int64_t> useful_position_counts(const Window& window, std::int64_t most) {
  const std::int64_t fewest = PositionGrid(window, most).fewest_parts();
  std::set<std::int64_t> counts{fewest};
  // An even count, of parts as small as these or else of the next larger ones.
  for (const std::int64_t near : {fewest + fewest % 2, round_down(fewest, 2)}) {
    if (near == 0 || near > most || PositionGrid(window, near).parts() != near) continue;
    counts.insert(near);
    break;
  }
  return counts;
}

/// A tile has either whole groups or a part of one, and a last group that is smaller stays whole.
bool suits_groups(const GemmGrid& grid, const GemmProblem& problem) {
  return !problem.convolution || grid.columns * grid.inner == 1 ||
         (grid.batch == problem.batch &&
          problem.convolution->channels == problem.batch * problem.inner);
}

std::vector<RatedGrid> rate_all(const GemmProblem& problem, const Target& target) {
  const int tiles = target.tiles;
  const std::int64_t strips = ceil_div(problem.inner, strip_of(problem));
  const std::int64_t panels = ceil_div(problem.columns, problem.column_unit());
  std::vector<RatedGrid> all;
  for (const std::int64_t batch : useful_part_counts(problem.batch, tiles)) {
    for (const std::int64_t inner : useful_part_counts(strips, tiles / batch)) {
      for (const std::int64_t columns : useful_part_counts(panels, tiles / batch / inner, true)) {
        if (!suits_groups({batch, 1, columns, inner}, problem)) continue;
        const std::int64_t most = tiles / batch / inner / columns;
        for (const std::int64_t rows :
             problem.convolution ? useful_position_counts(problem.convolution->window, most)
                                 : useful_row_counts(problem.rows, most)) {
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
  // A layer's result is mostly cast where it lies, at a cost that no grid of this one changes.
  if (cell.from_panels) return std::min(cell.estimate({false}), cell.estimate({true}));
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
         grid.columns <= ceil_div(problem.columns, problem.column_unit()) &&
         grid.inner <= ceil_div(problem.inner, strip_of(problem)) && suits_groups(grid, problem) &&
         (!problem.convolution ||
          PositionGrid(problem.convolution->window, grid.rows).parts() == grid.rows);
}

Window as_slid(Window part, const GemmProblem& problem, const GemmGrid& grid) {
  if (problem.batch > 1 && grid.columns * grid.inner == 1) {
    part.group_channels = static_cast<std::int32_t>(problem.inner);
    part.group_filters = static_cast<std::int32_t>(problem.columns);
  }
  return part;
}

KernelCall kernel_for(const GemmProblem& problem, const GemmGrid& grid) {
  const bool slides = problem.convolution && (!problem.convolution->window.is_pointwise() ||
                                              problem.convolution->merges_groups ||
                                              as_slid({}, problem, grid).group_channels > 0);
  return {.kernel = slides ? Kernel::kConv : Kernel::kGemm,
          .dtype = problem.dtype,
          .operands = {Operand{.form = Operand::Form::kFull, .wide = problem.wide_sums},
                       kFullOperand, kFullOperand}};
}

GemmShard::GemmShard(const GemmProblem& problem, const GemmGrid& grid, const Machine& machine)
    : machine_(machine),
      problem_(problem),
      grid_(grid),
      call_(kernel_for(problem, grid)),
      calls_(ceil_div(problem.batch, grid.batch)),
      product_{} {
  const auto narrow = [](std::int64_t n) { return static_cast<std::int32_t>(n); };
  const std::int64_t groups = problem.convolution ? std::exchange(calls_, 1) : 1;
  call_.rows = narrow(ceil_div(problem.rows, grid.rows));
  call_.columns =
      narrow(groups * largest_part(problem.columns, grid.columns, problem.column_unit()));
  call_.inner = narrow(groups * largest_part(problem.inner, grid.inner, strip_of(problem)));
  if (problem.convolution) {
    call_.window =
        as_slid(PositionGrid(problem.convolution->window, grid.rows).largest(), problem, grid);
    call_.rows = narrow(call_.window.outputs());
  }
  product_ = format(0);
}

ShardFormat GemmShard::format(int operand) const {
  ShardFormat result = format_of(call_, operand);
  result.extent[kMatrix] *= calls_;
  return result;
}

OperandCell GemmShard::left(Pairing pairing) const {
  return {machine_, format(1), grid_.columns, pairing == Pairing::kLeft && grid_.columns % 2 == 0,
          problem_.convolution.has_value()};
}

OperandCell GemmShard::right(Pairing pairing) const {
  return {machine_, format(2), grid_.rows, pairing == Pairing::kRight && grid_.rows % 2 == 0};
}

ShardFormat GemmShard::piece(SumSplit split) const {
  const Index3& extent = product_.extent;
  return {product_.dtype,
          Order::kOutput,
          {extent[kMatrix], ceil_div(extent[kRow], split.rows),
           largest_part(extent[kColumn], split.columns, problem_.column_unit())}};
}

SumSplit GemmShard::even_split() const {
  const Index3& extent = product_.extent;
  SumSplit best;
  // Whole panels are contiguous, so ties go to cutting columns.
  for (std::int64_t across = 1;
       across <= std::min(grid_.inner, ceil_div(extent[kColumn], problem_.column_unit()));
       ++across) {
    const SumSplit split{std::min(grid_.inner / across, extent[kRow]), across};
    if (piece(split).bytes() <= piece(best).bytes()) best = split;
  }
  return best;
}

Cycles GemmShard::operand_cycles(Pairing pairing) const {
  return empty_phase(machine_) + best_delivery(left(pairing), problem_.left_is_constant) +
         (keeps_weights() ? 0 : best_delivery(right(pairing), problem_.right_is_constant));
}

Cycles GemmShard::reduction_cycles(SumSplit split) const {
  const ShardFormat result = piece(split);
  // A convolution's result stays where it is, for its bias and its activation.
  const Cycles onward = problem_.convolution
                            ? result.bytes() / 2
                            : gather_cycles(result.bytes(), result.bytes() / kPanelBytes);
  if (grid_.inner == 1) return onward;
  return (problem_.convolution ? 1 : 2) * empty_phase(machine_) +
         cycles_on(machine_, Family::kCopy, cycles::copy(result.bytes())) +
         result.bytes() * (grid_.inner - 1) / kWordBytes +
         sum_cycles(machine_, result, grid_.inner) + onward;
}

Cycles GemmShard::cycles() const {
  return std::min(operand_cycles(Pairing::kLeft), operand_cycles(Pairing::kRight)) +
         calls_ * price(call_, machine_).cycles + reduction_cycles(even_split());
}

std::int64_t GemmShard::bytes() const {
  const std::int64_t operands = left({}).format.bytes() + right({}).format.bytes();
  const std::int64_t stack = grid_.inner == 1 ? 0 : piece(even_split()).bytes() * (grid_.inner + 1);
  return product_.bytes() + std::max(operands, stack);
}

Kernel sum_kernel(const ShardFormat& result) {
  constexpr int kInterleavedLoadBytes = 16;
  return result.dtype == DType::kF16 && result.matrix_bytes() % kInterleavedLoadBytes == 0
             ? Kernel::kInterleavedSum
             : Kernel::kSum;
}

Cycles sum_cycles(const Machine& machine, const ShardFormat& result, std::int64_t partials,
                  std::optional<Kernel> kernel) {
  return result.extent[kMatrix] *
         price(
             {.kernel = kernel.value_or(sum_kernel(result)),
              .dtype = result.dtype,
              .columns = static_cast<std::int32_t>(result.matrix_bytes() / result.element_bytes()),
              .inner = static_cast<std::int32_t>(partials)},
             machine)
             .cycles;
}

const std::vector<RatedGrid>& GridShortlists::find(const GemmProblem& problem, const Target& target,
                                                   std::int64_t scratch_bytes) {
  const std::lock_guard lock(mutex_);
  std::vector<RatedGrid>& found = known_[{problem, scratch_bytes}];
  if (found.empty()) found = shortlist(rate_all(problem, target), scratch_bytes);
  return found;
}

}  // namespace tw::ipu::mid
