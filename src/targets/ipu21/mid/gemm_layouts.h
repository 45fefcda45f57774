#pragma once

#include "targets/ipu21/mid/gemm_grid.h"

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

 private:
  Tile tile(std::int64_t batch, std::int64_t row, std::int64_t inner, std::int64_t column) const;

  GemmGrid grid_;
  Pairing pairing_;
  Cuts batch_, rows_, inner_, columns_;
};

}  // namespace tw::ipu::mid
