#include "targets/ipu21/mid/plan_reduction.h"

#include <algorithm>

#include "targets/ipu21/mid/row_grids.h"
#include "targets/ipu21/mid/traffic.h"

namespace tw::ipu::mid {
namespace {

constexpr std::string_view kGroup = "group";
constexpr std::string_view kRows = "rows ";

class Reducer {
 public:
  Reducer(Planner& planner, const GemmProblem& problem, const GemmGrid& grid)
      : planner_(planner),
        problem_(problem),
        depth_(grid.inner),
        shard_(problem, grid),
        grids_({1, problem.batch * problem.rows, problem.columns}, planner.tiles()) {}

  ValueId plan(ValueId partials, const GemmLayouts& layouts) {
    const std::string where = planner_.choose(
        "reduction", options(), [&](const std::string& text) { return estimate(text); });
    const auto split = parse_split(where);
    const Layout layout = split ? layouts.sums(*split) : grids_.layout(parse_rows(where).value());
    const std::int64_t at_once = choose_stages(layout.format(0, problem_.sum_type()));

    const Shape by_part{depth_, problem_.batch, problem_.rows * problem_.columns};
    const Source all = planner_.stored(partials, by_part);
    std::optional<ValueId> sum;
    for (std::int64_t first = 0, count = 0; first < depth_; first += count) {
      count = std::min(depth_ - first, sum ? at_once : at_once + 1);
      Source parts = planner_.remap(all, sliced(by_part, 0, first, count));
      if (sum)
        parts = planner_.concatenate(
            std::array{planner_.stored(*sum, {1, by_part[1], by_part[2]}), parts}, 0);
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
    planner_.compute(
        {{.kernel = Kernel::kSum, .dtype = dtype, .operands = {kFullOperand, kFullOperand}},
         {sum, stack}});
    return sum;
  }

  std::optional<SumSplit> parse_split(std::string_view text) const {
    if (text == kGroup) return shard_.even_split();
    if (!text.starts_with("group ")) return {};
    const auto counts = parse_counts(text.substr(kGroup.size() + 1));
    if (counts.size() != 2 || counts[0] * counts[1] > depth_) return {};
    return SumSplit{counts[0], counts[1]};
  }

  std::optional<RowGrid> parse_rows(std::string_view text) const {
    // The kernel adds a whole cell as one run, so its rows may have no padding.
    const bool dense = problem_.columns * size_of(problem_.sum_type()) % kVectorAlignment == 0;
    return dense && text.starts_with(kRows) ? grids_.parse(text.substr(kRows.size()))
                                            : std::nullopt;
  }

  std::optional<Cycles> estimate(std::string_view text) const {
    if (const auto split = parse_split(text)) return shard_.reduction_cycles(*split);
    const auto grid = parse_rows(text);
    if (!grid) return {};
    const ShardFormat cell = grids_.cell(*grid, problem_.sum_type());
    const std::int64_t bytes = std::max(cell.bytes() * depth_, shard_.product().bytes());
    return kEmptyPhase + gather_cycles(bytes, bytes / kPanelBytes) + sum_cycles(cell, depth_);
  }

  std::vector<Option> options() const {
    std::vector<std::string> texts{std::string(kGroup)};
    const SumSplit even = shard_.even_split();
    const std::int64_t panels = ceil_div(shard_.product().extent[kColumn], kPanelColumns);
    for (const std::int64_t across : {std::int64_t{1}, panels}) {
      if (across != even.columns && across <= depth_)
        texts.push_back(fmt::format("{} {}x{}", kGroup, depth_ / across, across));
    }
    texts.erase(std::unique(texts.begin(), texts.end()), texts.end());
    for (const Option& rows : grids_.best_for_bias(problem_.sum_type(), 3))
      texts.push_back(fmt::format("{}{}", kRows, rows.text));
    std::vector<Option> found;
    for (const std::string& text : texts) {
      if (const auto cycles = estimate(text)) found.push_back({text, *cycles});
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
             (kEmptyPhase + words + sum_cycles(result, std::min(depth_, at_once + 1)));
    };
    std::vector<Option> found{{"all", estimate(depth_ - 1)}};
    if (depth_ > 2) found.push_back({std::to_string(depth_ / 2), estimate(depth_ / 2)});
    const auto counts =
        parse_counts(planner_.choose("partials", found, [&](const std::string& text) {
          const auto count = parse_counts(text);
          return count.size() == 1 ? std::optional(estimate(count[0])) : std::nullopt;
        }));
    return counts.empty() ? depth_ : counts[0];
  }

  Planner& planner_;
  GemmProblem problem_;
  std::int64_t depth_;
  GemmShard shard_;
  RowGrids grids_;
};

}  // namespace

ValueId plan_reduction(Planner& planner, ValueId partials, const GemmProblem& problem,
                       const GemmGrid& grid, const GemmLayouts& layouts) {
  return Reducer(planner, problem, grid).plan(partials, layouts);
}

}  // namespace tw::ipu::mid
