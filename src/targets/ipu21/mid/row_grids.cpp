#include "targets/ipu21/mid/row_grids.h"

#include <fmt/format.h>

#include <algorithm>

#include "targets/ipu21/target/cost.h"

namespace tw::ipu::mid {

Cycles add_cycles(const Machine& machine, const ShardFormat& block, bool of_row) {
  using Form = Operand::Form;
  return price({.kernel = Kernel::kPointwise,
                .dtype = block.dtype,
                .rows = static_cast<std::int32_t>(block.extent[kRow]),
                .columns = static_cast<std::int32_t>(block.extent[kColumn]),
                .operands = {Operand{Form::kFull}, Operand{Form::kFull},
                             Operand{of_row ? Form::kRow : Form::kFull}}},
               machine)
      .cycles;
}

Cycles row_by_row_cycles(const Machine& machine, const ShardFormat& block) {
  if (block.order != Order::kRows) return 0;
  const std::int64_t halves = block.extent[kColumn] * size_of(block.dtype) / size_of(DType::kF16);
  return cycles_on(machine, Family::kPointwise, cycles::add_row(block.extent[kRow], halves));
}

std::vector<RowGrid> RowGrids::all() const {
  const std::int64_t panels = ceil_div(shape_[kColumn], kPanelColumns);
  std::vector<RowGrid> grids;
  for (const std::int64_t across : useful_part_counts(panels, tiles_))
    grids.push_back({std::min(shape_[kRow], tiles_ / across), across});
  return grids;
}

Cycles RowGrids::bias_cycles(RowGrid grid, DType dtype) const {
  const ShardFormat block = cell(grid, dtype);
  return std::max(add_cycles(machine_, block, true), row_by_row_cycles(machine_, block)) +
         block.bytes() / kWordBytes;
}

std::vector<Option> RowGrids::best_for_bias(DType dtype, std::size_t count) const {
  std::vector<Option> options;
  for (const RowGrid grid : all()) options.push_back({grid, bias_cycles(grid, dtype)});
  return cheapest(options, count);
}

std::optional<RowGrid> RowGrids::possible(const Answer& answer) const {
  const auto* grid = std::get_if<RowGrid>(&answer);
  if (grid == nullptr || grid->down * grid->across > tiles_) return {};
  return *grid;
}

ShardFormat RowGrids::cell(RowGrid grid, DType dtype) const {
  return {dtype,
          order_,
          {1, ceil_div(shape_[kRow], grid.down),
           largest_part(shape_[kColumn], grid.across, kPanelColumns)}};
}

Layout RowGrids::layout(RowGrid grid) const {
  Layout layout = on_first_tiles(order_, {Cuts{0, 1}, even_cuts(shape_[kRow], grid.down),
                                          even_cuts(shape_[kColumn], grid.across, kPanelColumns)});
  // The tiles of a pair take blocks one below the other, and so hear a bias in paired mode.
  const auto [one, down, across] = layout.grid();
  if (down == 1 || round_up(down, 2) * across > tiles_) return layout;
  for (int cell = 0; cell < layout.cells(); ++cell) {
    const std::int64_t row = cell / across;
    layout.owners[cell] = static_cast<Tile>(2 * (row / 2 * across + cell % across) + row % 2);
  }
  return layout;
}

}  // namespace tw::ipu::mid
