// A convolution is a product whose rows are positions, and whose tiles also get their halos.

#include <algorithm>
#include <numeric>

#include "targets/ipu21/mid/images.h"
#include "targets/ipu21/mid/operators.h"
#include "targets/ipu21/mid/position_grid.h"
#include "targets/ipu21/mid/traffic.h"

namespace tw::ipu::mid {
namespace {

constexpr const char* kSubsampleSuffix = " (subsample)";

GemmProblem in_fp8(GemmProblem problem) {
  problem.dtype = DType::kF8;
  problem.wide_sums = false;
  if (problem.columns % kPanelBytes == 0) problem.convolution.value().filter_unit = kPanelBytes;
  return problem;
}

/// FP8 has longer launches and needs a cast, so a small layer is quicker in F16.
GemmProblem choose_precision(Planner& planner, const GemmProblem& in_f16) {
  const ProductScales* scales = planner.calibration();
  if (scales == nullptr || in_f16.dtype != DType::kF16) return in_f16;
  const Convolution& convolution = in_f16.convolution.value();
  const std::int64_t panels =
      convolution.window.inputs() * ceil_div(convolution.channels, kPanelBytes);
  const ShardFormat share{
      DType::kF8, Order::kPanels, {1, ceil_div(panels, planner.tiles()), kPanelBytes}};
  std::vector<Option> options{{DType::kF16, planner.grids(in_f16)[0].cycles}};
  if (!scales->spoiled)
    options.push_back({DType::kF8, planner.grids(in_fp8(in_f16))[0].cycles +
                                       cast_cycles(planner.machine(), share, true)});
  // FP8 also costs accuracy, so it comes first only if it saves a part in this many.
  constexpr Cycles kWorthwhile = 8;
  if (options.back().estimate < options[0].estimate - options[0].estimate / kWorthwhile)
    std::ranges::reverse(options);
  const Answer chosen = planner.choose(Aspect::kPrecision, options);
  return chosen == Answer(DType::kF8) ? in_fp8(in_f16) : in_f16;
}

/// Small groups run as one, so that each has whole panels. Depthwise, sixteen channels do.
std::int64_t groups_to_merge(std::int64_t groups, std::int64_t channels, std::int64_t filters) {
  const auto to_fill = [](std::int64_t n) { return kPanelColumns / std::gcd(n, kPanelColumns); };
  return std::min(groups, std::max(to_fill(channels), to_fill(filters)));
}

/// A strided 1x1 convolution either strides by itself, and so receives positions that it skips, or
/// lets a pool of single positions pick them out first.
bool subsamples_first(Planner& planner, const GemmProblem& strided, const GemmProblem& dense) {
  const Convolution& convolution = strided.convolution.value();
  const std::int64_t share =
      ceil_div(strided.rows * convolution.channels * size_of(strided.dtype), planner.tiles());
  const Cycles picking = empty_phase(planner.machine()) + cycles::kLaunch +
                         (convolution.window.x.stride + 2) * share / kWordBytes;
  return !std::get<bool>(planner.in_part(kSubsampleSuffix, [&] {
    return planner.choose(Aspect::kFuse,
                          cheapest({{true, planner.grids(strided)[0].cycles},
                                    {false, picking + planner.grids(dense)[0].cycles}}));
  }));
}

}  // namespace

Source plan_convolution(Planner& planner, const graph::Conv& op, const Source& x,
                        const Source& weights, const Shape& result, bool wide_sums) {
  const Window window = window_of(op.window, x.shape, result);
  const std::int64_t channels = x.shape[1] / op.groups;
  const std::int64_t filters = result[1] / op.groups;
  const std::int64_t merged = groups_to_merge(op.groups, channels, filters);
  GemmProblem problem{.batch = ceil_div(op.groups, merged),
                      .rows = window.outputs(),
                      .inner = channels * merged,
                      .columns = filters * merged,
                      .dtype = x.dtype,
                      .right_is_constant = true,
                      .wide_sums = wide_sums && x.dtype == DType::kF16,
                      .convolution = Convolution{window, x.shape[1], result[1], kPanelColumns,
                                                 planner.kept_bytes(), merged > 1}};
  Source images = x;
  if (window.taps() == 1 && !window.is_pointwise() && std::ranges::max(op.window.pads) == 0) {
    GemmProblem dense = problem;
    const auto positions = static_cast<std::int32_t>(problem.rows);
    dense.convolution.value().window = {.x = {positions, positions}};
    if (subsamples_first(planner, problem, dense)) {
      Shape picked = result;
      picked[1] = x.shape[1];
      images = planner.in_part(kSubsampleSuffix, [&] {
        return plan_pool(planner, op.window, x, picked, {true, 1, x.dtype});
      });
      problem = dense;
    }
  }
  const Source right = Planner::with_merged_groups(
      weights.reshaped({result[1], channels, window.taps()}), {filters, merged});
  const ValueId sums = plan_product(planner, choose_precision(planner, problem),
                                    channels_last(planner, images, images.shape), right);
  return as_images(planner, planner.stored(sums, {window.outputs(), result[1]}), result);
}

bool fills_fp8_panels(const graph::Conv& op, const Shape& weights) {
  if (op.groups == 1) return weights[1] > kPanelColumns;
  return weights[1] % kPanelBytes == 0 && weights[0] / op.groups % kPanelColumns == 0;
}

}  // namespace tw::ipu::mid
