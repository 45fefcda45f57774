#pragma once

#include <cstdint>

#include "ipu/target/shard_format.h"
#include "ipu/target/target.h"

namespace tw::ipu::mid {

struct GemmShape {
  std::int64_t batch, rows, inner, columns;
};

/// How many parts each axis of a product is cut into. Their product is the number of tiles used.
struct GemmGrid {
  std::int64_t batch = 1, rows = 1, inner = 1, columns = 1;
  /// The `inner` tiles that hold partial sums of one block share its reduction in this many pieces.
  std::int64_t sum_rows = 1, sum_columns = 1;
  /// What the fullest tile needs for it.
  std::int64_t bytes = 0;
};

/// The grid with the lowest estimate among those that need at most `scratch_bytes` on a tile, or
/// else the one that needs least.
GemmGrid choose_grid(const GemmShape& shape, DType dtype, int tiles, std::int64_t scratch_bytes);

}  // namespace tw::ipu::mid
