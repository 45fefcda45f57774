#pragma once

#include "targets/ipu21/mid/gemm_grid.h"
#include "targets/ipu21/mid/position_grid.h"

namespace tw::ipu::mid {

/// The layouts of a product on a grid of tiles.
class GemmLayouts {
 public:
  GemmLayouts(const GemmProblem& problem, const GemmGrid& grid, Pairing pairing);

  Layout left() const;
  /// Transposed: [batch, columns, inner].
  Layout right() const;
  /// [inner part and batch, rows, columns]
  Layout partials() const;
  /// Each block divided among the tiles that computed its partials.
  Layout sums(SumSplit split) const;

  /// For a convolution: the windows of its parts, and the positions that those read.
  const PositionGrid::Cut& positions() const { return positions_.value(); }

 private:
  Tile tile_of_block(const Index3& at, std::int64_t inner) const;
  Tile tile(std::int64_t batch, std::int64_t row, std::int64_t inner, std::int64_t column) const;

  GemmGrid grid_;
  Pairing pairing_;
  std::int64_t column_unit_;
  std::optional<PositionGrid::Cut> positions_;
  std::int64_t taps_ = 1;
  /// A convolution's groups lie side by side in `inner_` and `columns_`. `depth_` cuts one of them.
  Cuts batch_, rows_, depth_, inner_, columns_;
};

}  // namespace tw::ipu::mid
