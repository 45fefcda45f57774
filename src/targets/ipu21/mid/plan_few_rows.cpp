#include "targets/ipu21/mid/plan_few_rows.h"

#include <algorithm>

#include "targets/ipu21/mid/plan_reduction.h"
#include "targets/ipu21/mid/traffic.h"

namespace tw::ipu::mid {
namespace {

/// A tile's part of a row of the result is whole words.
constexpr std::int64_t kResultUnit = 2;
/// The swapped kernel steps from one row of weights to the next, by a stride of less than this.
constexpr std::int64_t kLongestStride = 512 * kVectorAlignment;
constexpr std::size_t kFewRowGridsOffered = 12;
constexpr std::int64_t kMostWideningPasses = 16;

/// FP8 weights are widened for each use.
ValueId widened(Planner& planner, ValueId weights) {
  const Value stored = planner.program().values[weights];
  if (stored.dtype != DType::kF8) return weights;
  const ValueId result = planner.add_value(stored.layout, DType::kF16, "weights in F16");
  planner.compute({.call = {.kernel = Kernel::kWiden,
                            .dtype = DType::kF16,
                            .operands = {kFullOperand, kFullOperand}},
                   .values = {result, weights},
                   .scales = stored.weight.value().data.scales});
  return result;
}

class FewRowsPlanner {
 public:
  FewRowsPlanner(Planner& planner, const FewRows& product)
      : planner_(planner),
        machine_(planner.machine()),
        product_(product),
        problem_(product.problem) {
    const ProductScales* scales = planner.calibration();
    if (scales != nullptr && scales->left.empty() && problem_.dtype == DType::kF16)
      scales_ = scales->right;
    passes_ = widening_passes();
    problem_.columns = even_cuts(problem_.columns, passes_, kPanelColumns)[1];
  }

  Method choose_method(Cycles in_panels) {
    std::vector<Option> options;
    // A decoder's other program reads these weights too, so they have to stay on their tiles.
    if (planner_.decoding() == nullptr) options.push_back({Method::kPanels, in_panels});
    for (const Method method : {Method::kDots, Method::kSwapped}) {
      const std::vector<Option> found = grids(method);
      if (!found.empty()) options.push_back({method, passes_ * found[0].estimate});
    }
    if (options.empty()) return Method::kPanels;
    // A plan that gives a grid and no method means the usual one.
    const bool means_panels = planner_.is_pinned(Aspect::kGrid) && planner_.decoding() == nullptr;
    return std::get<Method>(
        planner_.choose(Aspect::kMethod, means_panels && !planner_.is_pinned(Aspect::kMethod)
                                             ? std::vector{options[0]}
                                             : cheapest(options)));
  }

  Source plan(Method method, Addends& addends) {
    const auto grid =
        std::get<GemmGrid>(planner_.choose(Aspect::kGrid, grids(method), [&](const Answer& answer) {
          return estimate(method, std::get<GemmGrid>(answer));
        }));
    const bool has_norm_here = normalizes_here(method, grid);
    const Source left =
        product_.norm != nullptr && !has_norm_here ? product_.norm->plan(nullptr) : product_.left;
    const Cuts columns = even_cuts(product_.problem.columns, passes_, kPanelColumns);
    std::vector<Source> blocks;
    Addends none;
    for (std::size_t i = 1; i < columns.size(); ++i) {
      const Source weights = planner_.slice(product_.weights, -2, columns[i - 1], columns[i]);
      blocks.push_back(multiply(method, grid, has_norm_here ? nullptr : &left, weights,
                                passes_ == 1 ? addends : none));
    }
    planner_.note_resident(kept_);
    return planner_.concatenate(blocks, 1);
  }

 private:
  DType stored_type() const { return scales_.empty() ? problem_.dtype : DType::kF8; }

  /// Widened weights take twice their room, so a large FP8 weight is used a block at a time.
  std::int64_t widening_passes() const {
    if (scales_.empty()) return 1;
    const std::int64_t each = 2 * problem_.columns * problem_.inner / planner_.tiles();
    return std::clamp<std::int64_t>(
        ceil_div(2 * each, std::max<std::int64_t>(planner_.scratch_bytes(), 1)), 1,
        kMostWideningPasses);
  }

  KernelCall call_for(Method method, const GemmGrid& grid) const {
    return {
        .kernel = method == Method::kDots ? Kernel::kDots : Kernel::kSwappedGemm,
        .dtype = problem_.dtype,
        .rows = static_cast<std::int32_t>(problem_.rows),
        .columns =
            static_cast<std::int32_t>(largest_part(problem_.columns, grid.columns, kResultUnit)),
        .inner = static_cast<std::int32_t>(largest_part(problem_.inner, grid.inner, kPanelColumns)),
        .operands = {kFullOperand, kFullOperand, kFullOperand}};
  }

  std::optional<Cycles> estimate(Method method, const GemmGrid& grid) const {
    // Partial sums are added in rows that have no padding.
    const bool can_split =
        product_.problem.columns * size_of(problem_.dtype) % kVectorAlignment == 0;
    if (grid.batch * grid.rows != 1 || grid.columns * grid.inner > planner_.tiles() ||
        grid.columns > ceil_div(problem_.columns, kResultUnit) ||
        grid.inner > (can_split ? ceil_div(problem_.inner, kPanelColumns) : 1))
      return {};
    const KernelCall call = call_for(method, grid);
    if (method == Method::kSwapped &&
        (problem_.dtype != DType::kF16 || problem_.inner % kPanelColumns != 0 ||
         2 * call.inner >= kLongestStride))
      return {};
    const Cycles arrival =
        empty_phase(machine_) + multicast_cycles(format_of(call, 1).bytes(), problem_.rows, true);
    const KernelCall widening{.kernel = Kernel::kWiden,
                              .dtype = DType::kF16,
                              .rows = call.columns,
                              .columns = call.inner};
    const Cycles work =
        price(call, machine_).cycles + (scales_.empty() ? 0 : price(widening, machine_).cycles);
    // Whatever reads the result hears a piece from each tile.
    const Cycles onward =
        gather_cycles(format_of(call, 0).bytes(), problem_.rows + grid.columns / 2);
    if (grid.inner == 1) return arrival + work + onward;
    const std::int64_t share =
        round_up(ceil_div(problem_.rows * problem_.columns, planner_.tiles()), kPanelColumns);
    const ShardFormat sum{problem_.dtype, Order::kRows, {1, 1, share}};
    return arrival + work + onward + empty_phase(machine_) +
           gather_cycles(grid.inner * sum.bytes(), grid.inner) +
           sum_cycles(machine_, sum, grid.inner);
  }

  /// The quickest of those that leave no tile too full, or else of those that come closest.
  std::vector<Option> grids(Method method) const {
    const auto layers =
        std::max(std::ssize(product_.weights.unplaced->data.layers), std::ssize(scales_));
    std::vector<std::pair<std::int64_t, Option>> rated;
    for (const std::int64_t inner :
         useful_part_counts(ceil_div(problem_.inner, kPanelColumns), planner_.tiles())) {
      for (const std::int64_t columns :
           useful_part_counts(ceil_div(problem_.columns, kResultUnit), planner_.tiles() / inner)) {
        const GemmGrid grid{1, 1, columns, inner};
        const auto cycles = estimate(method, grid);
        if (!cycles) continue;
        const KernelCall call = call_for(method, grid);
        const std::int64_t each = std::int64_t{call.columns} * call.inner;
        const std::int64_t bytes = each * size_of(stored_type()) * layers * passes_;
        rated.emplace_back(planner_.overload(columns * inner, bytes), Option{grid, *cycles});
      }
    }
    std::ranges::stable_sort(
        rated, {}, [](const auto& entry) { return std::pair(entry.first, entry.second.estimate); });
    std::vector<Option> options;
    for (const auto& [overload, option] :
         std::span(rated).first(std::min(rated.size(), kFewRowGridsOffered)))
      options.push_back(option);
    return options;
  }

  /// Each tile that has whole rows can do their norm for itself, which saves an exchange phase.
  bool normalizes_here(Method method, const GemmGrid& grid) {
    if (product_.norm == nullptr || method != Method::kDots || grid.inner > 1 || passes_ > 1)
      return false;
    KernelCall norm = call_for(method, grid);
    norm.kernel = Kernel::kRmsNorm;
    norm.columns = norm.inner;
    norm.operands[2] = {};
    const Cycles here = price(norm, machine_).cycles;
    norm.rows = 1;
    const Cycles apart = price(norm, machine_).cycles + empty_phase(machine_) +
                         format_of(norm, 1).bytes() / kWordBytes;
    return std::get<bool>(planner_.in_part(" (norm)", [&] {
      return planner_.choose(Aspect::kFuse, cheapest({{true, here}, {false, apart}}));
    }));
  }

  /// Without `left`, the tiles make it by the pending norm.
  Source multiply(Method method, const GemmGrid& grid, const Source* left, const Source& weights,
                  Addends& addends) {
    GemmProblem problem = problem_;
    problem.columns = weights.shape.end()[-2];
    const Cuts rows{0, problem.rows};
    const Cuts inner = even_cuts(problem.inner, grid.inner, kPanelColumns);
    const Cuts columns = even_cuts(problem.columns, grid.columns, kResultUnit);
    const auto across = static_cast<int>(columns.size() - 1);
    // Neighbours have the same part of the inner axis, and so hear it together.
    const std::vector<Tile> tiles = planner_.roomiest_tiles(grid.inner * across);
    const Layout of_left{method == Method::kDots ? Order::kRows : Order::kWeights,
                         {Cuts{0, 1}, rows, inner},
                         across,
                         tiles};
    Layout of_weights{Order::kRows, {Cuts{0, 1}, columns, inner}, 1, {}};
    for (int cell = 0; cell < of_weights.cells(); ++cell)
      of_weights.owners.push_back(tiles[cell % grid.inner * across + cell / grid.inner]);

    kept_.push_back(
        planner_.keep(scales_.empty() ? weights : planner_.as_fp8(weights, scales_), of_weights));
    const ValueId operand =
        planner_.place(left != nullptr ? *left : product_.norm->plan(&of_left), of_left);
    const ValueId right = widened(planner_, kept_.back());
    const ValueId partials = planner_.add_value(
        {Order::kRows, {even_cuts(grid.inner, grid.inner), rows, columns}, 1, tiles}, problem.dtype,
        grid.inner > 1 ? "partial sums" : nullptr);
    planner_.compute({call_for(method, grid), {partials, operand, right}});
    return planner_.stored(
        grid.inner == 1 ? partials
                        : plan_reduction(planner_, partials, problem, grid, nullptr, addends),
        {problem.rows, problem.columns});
  }

  Planner& planner_;
  const Machine& machine_;
  const FewRows& product_;
  GemmProblem problem_;  // Of one pass.
  Scales scales_;        // Empty unless the weights are stored in FP8.
  std::int64_t passes_ = 1;
  std::vector<ValueId> kept_;
};

}  // namespace

bool has_few_rows(const GemmProblem& problem) {
  return problem.right_is_constant && !problem.left_is_constant && problem.batch == 1 &&
         problem.rows <= kPanelColumns && problem.dtype != DType::kF8 && !problem.wide_sums &&
         problem.inner * size_of(problem.dtype) % kVectorAlignment == 0;
}

std::optional<Source> try_few_rows(Planner& planner, const FewRows& product, Cycles in_panels,
                                   Addends& addends) {
  FewRowsPlanner few_rows(planner, product);
  const Method method = few_rows.choose_method(in_panels);
  return method == Method::kPanels ? std::nullopt : std::optional(few_rows.plan(method, addends));
}

Source read_resident(Planner& planner, const Resident& weights) {
  std::vector<Source> blocks;
  for (const ValueId id : weights.values) {
    const Index3 shape = planner.program().values[id].layout.shape();
    blocks.push_back(planner.stored(widened(planner, id), {shape[kRow], shape[kColumn]}));
  }
  return planner.concatenate(blocks, 0);
}

}  // namespace tw::ipu::mid
