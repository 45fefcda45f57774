#pragma once

#include <cstdint>
#include <vector>

#include "targets/cpu/view.h"

namespace tw::cpu {

/// `extent` in at most `parts` ranges of nearly equal length, which start at multiples of `unit`.
std::vector<Range> cut(std::int64_t extent, std::int64_t parts, std::int64_t unit = 1);

/// A shape in about `parts` boxes, cut along its first axes first.
std::vector<Box> cut(const Shape& shape, std::int64_t parts);

/// How work is cut into tasks for some number of threads. None of it affects a result.
///
/// Every operator cuts the same number of rows in the same places. So a tile waits only for the
/// tiles of its own rows, and a thread that finishes early goes on to the next operator.
class Tiling {
 public:
  explicit Tiling(int threads) : threads_(threads) {}

  std::int64_t row_blocks(std::int64_t rows) const;
  /// Into how many parts to cut the columns of a product, which has `blocks` blocks of rows.
  std::int64_t column_blocks(std::int64_t blocks, std::int64_t rows, std::int64_t inner,
                             std::int64_t columns) const;
  /// Into how many groups to cut the heads, whose queries are in `blocks` blocks. `work` is the
  /// multiply-adds of all.
  std::int64_t head_groups(std::int64_t blocks, double work) const;
  /// Tasks for an operator that does little with each value.
  std::int64_t light_tasks(std::int64_t rows, std::int64_t columns) const;

 private:
  std::int64_t parts_of_each(std::int64_t blocks, double work) const;

  std::int64_t threads_;
};

}  // namespace tw::cpu
