#include "targets/ipu21/mid/plan_reduction.h"

#include <algorithm>
#include <utility>

#include "targets/ipu21/mid/row_grids.h"
#include "targets/ipu21/mid/traffic.h"

namespace tw::ipu::mid {
namespace {

class Reducer {
 public:
  Reducer(Planner& planner, const GemmProblem& problem, const GemmGrid& grid)
      : planner_(planner),
        machine_(planner.machine()),
        problem_(problem),
        depth_(grid.inner),
        shard_(problem, grid, machine_),
        grids_({1, problem.batch * problem.rows, problem.columns}, planner.target()) {}

  ValueId plan(ValueId partials, const GemmLayouts* layouts, Addends& addends) {
    has_groups_ = layouts != nullptr;
    const Answer where = planner_.choose(Aspect::kReduction, options(),
                                         [&](const Answer& answer) { return estimate(answer); });
    const auto split = split_of(where);
    const Layout layout = split ? layouts->sums(*split) : grids_.layout(std::get<RowGrid>(where));
    const std::int64_t at_once = choose_stages(layout.format(0, problem_.sum_type()));
    if (!split) addends.taken = choose_addends(addends, layout);
    const Index3 shape = layout.shape();
    const std::int64_t matrices = problem_.convolution ? 1 : problem_.batch;
    const Shape by_part{depth_, matrices, element_count(shape) / matrices};
    const Source all = planner_.stored(partials, by_part);
    std::optional<ValueId> sum;
    for (std::int64_t first = 0, count = 0; first < depth_; first += count) {
      count = std::min(depth_ - first, sum ? at_once : at_once + 1);
      Source parts = planner_.remap(all, sliced(by_part, 0, first, count));
      if (sum)
        parts = planner_.concatenate(
            std::array{planner_.stored(*sum, {1, by_part[1], by_part[2]}), parts}, 0);
      if (first + count == depth_) parts = with_addends(parts, addends);
      // A group's stack has the partials of one matrix together.
      sum = add_up(split ? planner_.remap(parts, transposed(parts.shape, {1, 0, 2})) : parts,
                   parts.shape[0], layout);
    }
    return sum.value();
  }

 private:
  ValueId add_up(const Source& parts, std::int64_t count, const Layout& layout) {
    const DType dtype = problem_.sum_type();
    Layout stacked = layout;
    for (std::int64_t& cut : stacked.cuts[kMatrix]) cut *= count;
    const ValueId stack = planner_.add_value(stacked, dtype, "partial sums to add");
    planner_.convert(parts.reshaped({parts.count()}), stack);
    const ValueId sum = planner_.add_value(layout, dtype);
    planner_.compute({{.kernel = choose_kernel(layout, count),
                       .dtype = dtype,
                       .operands = {kFullOperand, kFullOperand}},
                      {sum, stack}});
    return sum;
  }

  Kernel choose_kernel(const Layout& layout, std::int64_t count) {
    const DType dtype = problem_.sum_type();
    for (int cell = 0; cell < layout.cells(); ++cell) {
      if (sum_kernel(layout.format(cell, dtype)) == Kernel::kSum) return Kernel::kSum;
    }
    const ShardFormat cell = layout.format(0, dtype);
    const Option yes{true, sum_cycles(machine_, cell, count)};
    const Option no{false, sum_cycles(machine_, cell, count, Kernel::kSum)};
    // The product's result has to be in interleaved memory too, at the same time.
    const bool has_room = 2 * (shard_.product().bytes() + count * cell.bytes()) <=
                          machine_.tensors_end() - kInterleavedStart;
    const Answer chosen =
        planner_.choose(Aspect::kInterleave, has_room ? cheapest({no, yes}) : std::vector{no},
                        [&](const Answer&) { return yes.estimate; });
    return chosen == yes.answer ? Kernel::kInterleavedSum : Kernel::kSum;
  }

  /// They come last, so the sum rounds just as separate additions would.
  Source with_addends(const Source& partials, const Addends& addends) {
    std::vector<Source> parts{partials};
    for (const Source& addend : std::span(addends.sources).first(addends.taken)) {
      const Source matrix = addend.reshaped({addend.count() / problem_.columns, problem_.columns});
      parts.push_back(planner_.expand(matrix, {problem_.batch * problem_.rows, problem_.columns})
                          .reshaped({1, partials.shape[1], partials.shape[2]}));
    }
    return planner_.concatenate(parts, 0);
  }

  std::size_t choose_addends(const Addends& addends, const Layout& layout) {
    const DType dtype = problem_.sum_type();
    if (addends.sources.empty() || addends.sources[0].dtype != dtype) return 0;
    const ShardFormat cell = layout.format(0, dtype);
    const auto estimate = [&](const Answer& answer) -> std::optional<Cycles> {
      const std::int64_t taken = std::get<Count>(answer).value;
      if (taken > std::ssize(addends.sources)) return {};
      Cycles total = sum_cycles(machine_, cell, depth_ + taken);
      for (std::int64_t i = 0; i < std::ssize(addends.sources); ++i) {
        const bool is_row = addends.sources[i].count() == problem_.columns;
        if (i < taken) {
          total += is_row ? multicast_cycles(cell.bytes(), cell.extent[kRow], true)
                          : cycles_on(machine_, Family::kCopy, cycles::copy(cell.bytes()));
        } else {
          total += add_cycles(machine_, cell, is_row) +
                   (is_row ? multicast_cycles(cell.pitch(), 1, true) : 0);
        }
      }
      return total;
    };
    std::vector<Option> found;
    for (Count count; std::cmp_less_equal(count.value, addends.free); ++count.value)
      found.push_back({count, estimate(count).value()});
    return std::get<Count>(planner_.choose(Aspect::kAddends, cheapest(found), estimate)).value;
  }

  std::optional<SumSplit> split_of(const Answer& answer) const {
    const auto* group = std::get_if<InGroup>(&answer);
    if (group == nullptr || !has_groups_) return {};
    const SumSplit split = group->split.value_or(shard_.even_split());
    return split.rows * split.columns <= depth_ ? std::optional(split) : std::nullopt;
  }

  std::optional<Cycles> estimate(const Answer& answer) const {
    if (const auto split = split_of(answer)) return shard_.reduction_cycles(*split);
    const auto grid = grids_.possible(answer);
    // The kernel adds a whole cell as one run, so its rows may have no padding.
    if (!grid || problem_.convolution ||
        problem_.columns * size_of(problem_.sum_type()) % kVectorAlignment != 0)
      return {};
    const ShardFormat cell = grids_.cell(*grid, problem_.sum_type());
    const std::int64_t bytes = std::max(cell.bytes() * depth_, shard_.product().bytes());
    return empty_phase(machine_) + gather_cycles(bytes, bytes / kPanelBytes) +
           sum_cycles(machine_, cell, depth_);
  }

  std::vector<Option> options() const {
    std::vector<Answer> answers{InGroup()};
    const SumSplit even = shard_.even_split();
    const std::int64_t panels = ceil_div(shard_.product().extent[kColumn], problem_.column_unit());
    for (const std::int64_t across : {std::int64_t{1}, panels}) {
      if (across != even.columns && across <= depth_)
        answers.emplace_back(InGroup{SumSplit{depth_ / across, across}});
    }
    answers.erase(std::unique(answers.begin(), answers.end()), answers.end());
    if (!problem_.convolution) {
      for (const Option& rows : grids_.best_for_bias(problem_.sum_type(), 3))
        answers.push_back(rows.answer);
    }
    std::vector<Option> found;
    for (const Answer& answer : answers) {
      if (const auto cycles = estimate(answer)) found.push_back({answer, *cycles});
    }
    return cheapest(found);
  }

  /// How many partials a tile receives at a time, beside the sum that it has so far.
  std::int64_t choose_stages(const ShardFormat& result) {
    const auto estimate = [&](std::int64_t at_once) {
      // In every stage, some tile sends its whole block.
      const std::int64_t words =
          std::max(shard_.product().bytes(), result.bytes() * at_once) / kWordBytes;
      return ceil_div(depth_ - 1, at_once) *
             (empty_phase(machine_) + words +
              sum_cycles(machine_, result, std::min(depth_, at_once + 1)));
    };
    std::vector<Option> found{{All(), estimate(depth_ - 1)}};
    if (depth_ > 2) found.push_back({Count{depth_ / 2}, estimate(depth_ / 2)});
    const Answer chosen = planner_.choose(Aspect::kPartials, found, [&](const Answer& answer) {
      return estimate(std::get<Count>(answer).value);
    });
    const auto* count = std::get_if<Count>(&chosen);
    return count != nullptr ? count->value : depth_;
  }

  Planner& planner_;
  const Machine& machine_;
  GemmProblem problem_;
  std::int64_t depth_;
  GemmShard shard_;
  RowGrids grids_;
  bool has_groups_ = true;
};

}  // namespace

ValueId plan_reduction(Planner& planner, ValueId partials, const GemmProblem& problem,
                       const GemmGrid& grid, const GemmLayouts* layouts, Addends& addends) {
  return Reducer(planner, problem, grid).plan(partials, layouts, addends);
}

}  // namespace tw::ipu::mid
