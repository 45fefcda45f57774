// Pools, and reductions over all the positions of images.

#include <algorithm>

#include "targets/ipu21/mid/images.h"
#include "targets/ipu21/mid/operators.h"
#include "targets/ipu21/mid/position_grid.h"
#include "targets/ipu21/mid/traffic.h"

namespace tw::ipu::mid {
namespace {

/// More positions than this are reduced in pieces, on several tiles.
constexpr std::int64_t kMostPooledAtOnce = 256;
constexpr std::size_t kPoolGridsOffered = 6;

/// Parts of the positions, by parts of the channels.
RowGrid choose_pool_grid(Planner& planner, const KernelCall& whole, std::int64_t channels) {
  const std::int64_t panels = ceil_div(channels, kPanelColumns);
  const auto estimate = [&](const Answer& answer) -> std::optional<Cycles> {
    const auto* grid = std::get_if<RowGrid>(&answer);
    if (grid == nullptr || grid->down * grid->across > planner.tiles()) return {};
    KernelCall call = whole;
    call.window = PositionGrid(whole.window, grid->down).largest();
    call.rows = static_cast<std::int32_t>(call.window.outputs());
    call.columns = static_cast<std::int32_t>(ceil_div(panels, grid->across) * kPanelColumns);
    return empty_phase(planner.machine()) + format_of(call, 1).bytes() / kWordBytes +
           price(call, planner.machine()).cycles;
  };
  std::vector<Option> options;
  for (const std::int64_t across : useful_part_counts(panels, planner.tiles())) {
    const RowGrid grid{PositionGrid(whole.window, planner.tiles() / across).fewest_parts(), across};
    options.push_back({grid, estimate(grid).value()});
  }
  return std::get<RowGrid>(
      planner.choose(Aspect::kOwners, cheapest(options, kPoolGridsOffered), estimate));
}

/// `x` and the result are [n, positions, channels].
Source slide_pool(Planner& planner, const Source& x, const Window& window, const Pooling& pooling) {
  const std::int64_t channels = x.shape.back();
  const KernelCall call{
      .kernel = Kernel::kPool,
      .dtype = x.dtype,
      .function = pooling.maximum ? Function::kMax : Function::kAdd,
      .parameter = pooling.scale,
      .operands = {Operand{.form = Operand::Form::kFull, .wide = pooling.result != x.dtype},
                   kFullOperand},
      .window = window};
  const RowGrid grid = choose_pool_grid(planner, call, channels);
  PositionGrid::Cut cut = PositionGrid(window, grid.down).cut(channels);
  const auto layout = [&](const Cuts& rows) {
    return on_first_tiles(Order::kOutput,
                          {Cuts{0, 1}, rows, even_cuts(channels, grid.across, kPanelColumns)});
  };
  const Source with_halos{
      {cut.inputs.back(), channels}, x.dtype, picked_rows(planner.contiguous_view(x), cut.rows)};
  const ValueId operand = planner.place(with_halos, layout(cut.inputs));
  const ValueId result = planner.add_value(layout(cut.outputs), pooling.result);
  planner.compute({.call = call, .values = {result, operand}, .windows = std::move(cut.windows)});
  return planner.stored(result, {x.shape[0], window.outputs() / x.shape[0], channels});
}

}  // namespace

Source plan_pool(Planner& planner, const graph::Patches& patches, const Source& x,
                 const Shape& result, const Pooling& pooling) {
  const Source matrix = channels_last(planner, x, x.shape);
  return as_images(
      planner, slide_pool(planner, matrix, window_of(patches, x.shape, result), pooling), result);
}

Source plan_global_pool(Planner& planner, const Source& x, Pooling pooling) {
  Source matrix = *x.channels_last;
  for (bool is_first = true; is_first || matrix.shape[1] > 1; is_first = false) {
    const auto positions = static_cast<std::int32_t>(matrix.shape[1]);
    const auto pieces = static_cast<std::int32_t>(ceil_div(positions, kMostPooledAtOnce));
    const auto length = static_cast<std::int32_t>(ceil_div(positions, pieces));
    const Window window{.images = static_cast<std::int32_t>(x.shape[0]),
                        .x = {positions, pieces, length, length}};
    matrix = planner.in_part(is_first ? "" : " (pieces)",
                             [&] { return slide_pool(planner, matrix, window, pooling); });
    pooling.scale = 1;
  }
  return as_images(planner, matrix, {x.shape[0], x.shape[1], 1});
}

}  // namespace tw::ipu::mid
