#pragma once

#include <optional>
#include <string>
#include <vector>

#include "targets/ipu21/mid/choices.h"
#include "targets/ipu21/mid/layout.h"

namespace tw::ipu::mid {

/// Row-major blocks on tiles 0, 1, 2...
struct RowGrid {
  std::int64_t down = 1, across = 1;
};

std::string to_string(RowGrid grid);

/// The ways to cut a matrix into such blocks. Columns are cut between panels.
class RowGrids {
 public:
  RowGrids(const Index3& shape, int tiles) : shape_(shape), tiles_(tiles) {}

  /// From whole rows to single panels, each with as many row parts as there are tiles for.
  std::vector<RowGrid> all() const;
  /// The `count` on which adding a bias is quickest, which is what most consumers resemble.
  std::vector<Option> best_for_bias(DType dtype, std::size_t count) const;
  Cycles bias_cycles(RowGrid grid, DType dtype) const;
  /// "DOWNxACROSS". Nothing if the text is no grid, or needs too many tiles.
  std::optional<RowGrid> parse(std::string_view text) const;

  /// The largest block.
  ShardFormat cell(RowGrid grid, DType dtype) const;
  Layout layout(RowGrid grid) const;

 private:
  Index3 shape_;
  int tiles_;
};

}  // namespace tw::ipu::mid
