#pragma once

#include <optional>
#include <vector>

#include "targets/ipu21/mid/choices.h"
#include "targets/ipu21/mid/layout.h"

namespace tw::ipu::mid {

/// Adding a row, or another such block, to a row-major block.
Cycles add_cycles(const Machine& machine, const ShardFormat& block, bool of_row);
/// Adding a row with a call for each of a row-major block's. Grids are rated as no quicker than
/// that, since the next operator pays for each short row that it has to fetch.
Cycles row_by_row_cycles(const Machine& machine, const ShardFormat& block);

/// The ways to cut a matrix into blocks. Columns are cut between panels.
class RowGrids {
 public:
  RowGrids(const Index3& shape, const Target& target, Order order = Order::kRows)
      : shape_(shape), order_(order), tiles_(target.tiles), machine_(target.machine) {}

  /// From whole rows to single panels, each with as many row parts as there are tiles for.
  std::vector<RowGrid> all() const;
  /// The `count` on which adding a bias is quickest, which is what most consumers resemble.
  std::vector<Option> best_for_bias(DType dtype, std::size_t count) const;
  Cycles bias_cycles(RowGrid grid, DType dtype) const;
  /// Nothing if the answer is no grid, or needs too many tiles.
  std::optional<RowGrid> possible(const Answer& answer) const;
  /// The largest block.
  ShardFormat cell(RowGrid grid, DType dtype) const;
  Layout layout(RowGrid grid) const;

 private:
  Index3 shape_;
  Order order_;
  int tiles_;
  const Machine& machine_;
};

}  // namespace tw::ipu::mid
