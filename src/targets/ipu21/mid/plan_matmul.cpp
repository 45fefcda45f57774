#include <algorithm>

#include "graph/types.h"
#include "targets/ipu21/mid/operators.h"
#include "targets/ipu21/mid/plan_few_rows.h"
#include "targets/ipu21/mid/plan_operands.h"
#include "targets/ipu21/mid/plan_reduction.h"
#include "targets/ipu21/mid/row_grids.h"

namespace tw::ipu::mid {
namespace {

/// `x` with the batch axes of `result`.
Source with_batch(Planner& planner, const Source& x, Shape result) {
  std::copy(x.shape.end() - 2, x.shape.end(), result.end() - 2);
  return planner.expand(x, result);
}

Source swap_last_axes(Planner& planner, const Source& x) {
  Strided map{x.shape, dense_strides(x.shape)};
  std::swap(map.shape.back(), map.shape[map.shape.size() - 2]);
  std::swap(map.strides.back(), map.strides[map.strides.size() - 2]);
  return planner.remap(x, map);
}

/// One right operand for the whole batch makes it a single taller product.
bool shares_right(const Source& right) {
  return right.count() == right.shape.back() * right.shape.end()[-2];
}

class Product {
 public:
  /// `dtype` is that of the arithmetic.
  Product(Planner& planner, DType dtype, bool wide_sums)
      : planner_(planner), dtype_(dtype), wide_sums_(wide_sums && dtype_ == DType::kF16) {
    if (dtype_ == DType::kF8) scales_ = *planner.calibration();
  }

  Source plan(Source left, Source right, Addends& addends, const PendingNorm* norm) {
    if (const Resident* weights = planner_.resident()) {
      right = swap_last_axes(planner_, read_resident(planner_, *weights));
    } else if (const GemmProblem problem = problem_of(left, right);
               has_few_rows(problem) && !right.unplaced->has_several_readers) {
      // These methods keep a copy of the weights for each product, so shared ones go without.
      const Cycles in_panels = planner_.grids(problem)[0].cycles;
      const Shape result = graph::product_shape(left.shape, right.shape);
      if (const auto found = try_few_rows(
              planner_, {problem, left, swap_last_axes(planner_, right), norm}, in_panels, addends))
        return found->reshaped(result);
    }
    if (norm != nullptr) left = norm->plan(nullptr);
    const RowGrid passes = choose_passes(left, right);
    if (passes == RowGrid()) return multiply(left, right, addends);
    Addends none;
    const auto rank = static_cast<int>(std::max(left.shape.size(), right.shape.size()));
    const Cuts rows = even_cuts(left.shape.end()[-2], passes.down);
    const Cuts columns = even_cuts(right.shape.back(), passes.across, kPanelColumns);
    std::vector<Source> bands;
    for (std::size_t row = 1; row < rows.size(); ++row) {
      const Source band = planner_.slice(left, -2, rows[row - 1], rows[row]);
      std::vector<Source> blocks;
      for (std::size_t column = 1; column < columns.size(); ++column)
        blocks.push_back(
            multiply(band, planner_.slice(right, -1, columns[column - 1], columns[column]), none));
      bands.push_back(planner_.concatenate(blocks, rank - 1));
    }
    return planner_.concatenate(bands, rank - 2);
  }

  /// `right` is transposed already.
  ValueId compute(const GemmProblem& problem, Source left, const Source& right, Addends& addends) {
    const GemmGrid grid = choose_grid(problem);
    const GemmShard shard(problem, grid, planner_.machine());
    const auto pairing = std::get<Pairing>(planner_.choose(
        Aspect::kPairs, cheapest({{Pairing::kLeft, shard.operand_cycles(Pairing::kLeft)},
                                  {Pairing::kRight, shard.operand_cycles(Pairing::kRight)}})));
    const GemmLayouts layouts(problem, grid, pairing);

    Compute product{.call = kernel_for(problem, grid), .scales = scales_.left};
    if (product.call.kernel == Kernel::kConv) {
      const PositionGrid::Cut& cut = layouts.positions();
      left = {{cut.rows.count(), cut.rows.width},
              left.dtype,
              picked_rows(planner_.contiguous_view(left), cut.rows)};
      for (const Window& part : cut.windows)
        product.windows.push_back(as_slid(part, problem, grid));
    }
    const auto operands =
        plan_operands(planner_,
                      {left, layouts.left(), shard.left(pairing).paired, scales_.left,
                       problem.convolution.has_value()},
                      {right, layouts.right(), shard.right(pairing).paired, scales_.right, false,
                       keeps_weights(problem, shard, pairing), !problem.convolution});
    const ValueId partials = planner_.add_value(layouts.partials(), problem.sum_type(),
                                                grid.inner > 1 ? "partial sums" : nullptr);
    for (std::size_t layer = 0; layer < product.scales.size(); ++layer)
      product.scales[layer] =
          static_cast<std::int8_t>(product.scales[layer] + scales_.right[layer]);
    product.values = {partials, operands.left, operands.right, operands.own_shares};
    if (operands.own_shares) product.call.operands[3] = kFullOperand;
    planner_.compute(std::move(product));
    return grid.inner == 1 ? partials
                           : plan_reduction(planner_, partials, problem, grid, &layouts, addends);
  }

 private:
  GemmProblem problem_of(const Source& left, const Source& right) const {
    const Shape result = graph::product_shape(left.shape, right.shape);
    GemmProblem problem{1,
                        0,
                        left.shape.back(),
                        result.back(),
                        dtype_,
                        left.is_constant(),
                        right.is_constant(),
                        wide_sums_};
    if (!shares_right(right))
      problem.batch = element_count(std::span(result).first(result.size() - 2));
    problem.rows = element_count(result) / problem.columns / problem.batch;
    return problem;
  }

  /// A product that needs too much memory runs block by block: this many down and across.
  RowGrid choose_passes(const Source& left, const Source& right) {
    constexpr std::int64_t kMostPasses = 128;
    const GemmProblem whole = problem_of(left, right);
    const std::int64_t rows = left.shape.end()[-2];
    const auto part = [&](RowGrid passes) {
      GemmProblem problem = whole;
      problem.rows = whole.rows / rows * ceil_div(rows, passes.down);
      problem.columns = even_cuts(whole.columns, passes.across, kPanelColumns)[1];
      return problem;
    };
    const auto estimate = [&](RowGrid passes) {
      return passes.down * passes.across * planner_.grids(part(passes))[0].cycles;
    };
    std::vector<Option> options;
    RowGrid passes;
    for (int halvings = 0;; ++halvings) {
      options.insert(options.begin(), {passes, estimate(passes)});
      const GemmProblem problem = part(passes);
      if (halvings == planner_.most_halvings() ||
          planner_.grids(problem)[0].bytes <= planner_.scratch_bytes())
        break;
      (problem.rows > problem.columns && passes.down < rows ? passes.down : passes.across) *= 2;
    }
    return std::get<RowGrid>(planner_.choose(Aspect::kPasses, options, [&](const Answer& answer) {
      const auto& other = std::get<RowGrid>(answer);
      return other.down * other.across <= kMostPasses ? std::optional(estimate(other))
                                                      : std::nullopt;
    }));
  }

  bool keeps_weights(const GemmProblem& problem, const GemmShard& shard, Pairing pairing) {
    if (!problem.convolution) return false;
    const Option yes{true, 0};
    const Option no{false, shard.right(pairing).estimate_as_constant()};
    return std::get<bool>(planner_.choose(
        Aspect::kKeep, shard.keeps_weights() ? std::vector{yes, no} : std::vector{no, yes}));
  }

  GemmGrid choose_grid(const GemmProblem& problem) {
    std::vector<Option> options;
    for (const RatedGrid& rated : planner_.grids(problem))
      options.push_back({rated.grid, rated.cycles});
    return std::get<GemmGrid>(planner_.choose(Aspect::kGrid, options, [&](const Answer& answer) {
      const auto& grid = std::get<GemmGrid>(answer);
      return is_possible(grid, problem, planner_.tiles())
                 ? std::optional(GemmShard(problem, grid, planner_.machine()).cycles())
                 : std::nullopt;
    }));
  }

  Source multiply(const Source& left, const Source& right, Addends& addends) {
    const Shape result = graph::product_shape(left.shape, right.shape);
    const Source a = with_batch(planner_, left, result);
    const Source b =
        swap_last_axes(planner_, shares_right(right) ? right : with_batch(planner_, right, result));
    return planner_.stored(compute(problem_of(left, right), a, b, addends), result);
  }

  Planner& planner_;
  DType dtype_;
  bool wide_sums_;
  ProductScales scales_;
};

}  // namespace

bool multiplies_in_fp8(Planner& planner) {
  const ProductScales* found = planner.calibration();
  // Accuracy decides this and not speed, so the search is given no second option.
  return found != nullptr && !found->left.empty() &&
         planner.choose(Aspect::kPrecision, {{found->spoiled ? DType::kF16 : DType::kF8}},
                        [](const Answer&) { return 0; }) == Answer(DType::kF8);
}

Source plan_matmul(Planner& planner, const Source& left, const Source& right, bool wide_sums,
                   Addends& addends, const PendingNorm* norm) {
  const DType dtype =
      left.dtype == DType::kF16 && multiplies_in_fp8(planner) ? DType::kF8 : left.dtype;
  return Product(planner, dtype, wide_sums).plan(left, right, addends, norm);
}

ValueId plan_product(Planner& planner, const GemmProblem& problem, const Source& left,
                     const Source& right) {
  Addends none;
  return Product(planner, problem.dtype, problem.wide_sums).compute(problem, left, right, none);
}

Source plan_matmul(Planner& planner, const Source& left, const Source& right, bool wide_sums) {
  Addends none;
  return plan_matmul(planner, left, right, wide_sums, none);
}

}  // namespace tw::ipu::mid
