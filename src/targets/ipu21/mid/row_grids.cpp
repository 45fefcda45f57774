#include "targets/ipu21/mid/row_grids.h"

#include <fmt/format.h>

#include <algorithm>

#include "targets/ipu21/target/cost.h"

namespace tw::ipu::mid {

std::string to_string(RowGrid grid) { return fmt::format("{}x{}", grid.down, grid.across); }

std::vector<RowGrid> RowGrids::all() const {
  const std::int64_t panels = ceil_div(shape_[kColumn], kPanelColumns);
  std::vector<RowGrid> grids;
  for (std::int64_t across = 1; across <= std::min<std::int64_t>(panels, tiles_); ++across) {
    if (across > 1 && ceil_div(panels, across) == ceil_div(panels, across - 1)) continue;
    const RowGrid grid{std::min(shape_[kRow], tiles_ / across), across};
    grids.push_back(grid);
  }
  return grids;
}

Cycles RowGrids::bias_cycles(RowGrid grid, DType dtype) const {
  const ShardFormat block = cell(grid, dtype);
  return in_type(cycles::add_row(block.extent[kRow], block.extent[kColumn]), dtype).cycles +
         block.bytes() / kWordBytes;
}

std::vector<Option> RowGrids::best_for_bias(DType dtype, std::size_t count) const {
  std::vector<Option> options;
  for (const RowGrid grid : all()) options.push_back({to_string(grid), bias_cycles(grid, dtype)});
  return cheapest(options, count);
}

std::optional<RowGrid> RowGrids::parse(std::string_view text) const {
  const auto counts = parse_counts(text);
  if (counts.size() != 2 || counts[0] * counts[1] > tiles_) return {};
  return RowGrid{counts[0], counts[1]};
}

ShardFormat RowGrids::cell(RowGrid grid, DType dtype) const {
  const std::int64_t panels = ceil_div(ceil_div(shape_[kColumn], kPanelColumns), grid.across);
  return {
      dtype,
      Order::kRows,
      {1, ceil_div(shape_[kRow], grid.down), std::min(shape_[kColumn], panels * kPanelColumns)}};
}

Layout RowGrids::layout(RowGrid grid) const {
  return on_first_tiles(Order::kRows, {Cuts{0, 1}, even_cuts(shape_[kRow], grid.down),
                                       even_cuts(shape_[kColumn], grid.across, kPanelColumns)});
}

}  // namespace tw::ipu::mid
