#include "ipu/mid/gemm_grid.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "ipu/target/cost.h"

namespace tw::ipu::mid {
namespace {

/// The fewest parts that give each possible size of part.
std::vector<std::int64_t> useful_part_counts(std::int64_t units, std::int64_t most) {
  std::vector<std::int64_t> counts{1};
  for (std::int64_t parts = 2; parts <= std::min(units, most); ++parts) {
    if (ceil_div(units, parts) < ceil_div(units, counts.back())) counts.push_back(parts);
  }
  return counts;
}

/// Makes the largest piece smallest. Whole panels are contiguous, so ties go to cutting columns.
void share_reduction(GemmGrid& grid, std::int64_t rows, std::int64_t panels) {
  std::int64_t best = std::numeric_limits<std::int64_t>::max();
  for (std::int64_t across = std::min(grid.inner, panels); across >= 1; --across) {
    const std::int64_t down = std::min(grid.inner / across, rows);
    const std::int64_t piece = ceil_div(rows, down) * ceil_div(panels, across);
    if (piece >= best) continue;
    best = piece;
    grid.sum_rows = down;
    grid.sum_columns = across;
  }
}

struct Estimate {
  Cycles cycles;
  std::int64_t bytes;
};

/// For the busiest tile: receive both operands, multiply, reduce, and send the result onwards.
Estimate estimate(const GemmShape& shape, GemmGrid& grid, DType dtype) {
  const std::int64_t size = size_of(dtype);
  const std::int64_t strip = kPanelBytes / size;
  const std::int64_t batch = ceil_div(shape.batch, grid.batch);
  const std::int64_t rows = ceil_div(shape.rows, grid.rows);
  const std::int64_t inner = ceil_div(ceil_div(shape.inner, strip), grid.inner) * strip;
  const std::int64_t panels = ceil_div(ceil_div(shape.columns, kPanelColumns), grid.columns);
  const std::int64_t columns = panels * kPanelColumns;
  share_reduction(grid, rows, panels);

  const std::int64_t operands = batch * (rows + columns) * inner * size;
  const std::int64_t product = batch * rows * columns * size;
  const std::int64_t piece =
      ceil_div(rows, grid.sum_rows) * ceil_div(panels, grid.sum_columns) * kPanelColumns;
  const std::int64_t result = batch * piece * size;
  const auto narrow = [](std::int64_t n) {
    return static_cast<std::int32_t>(std::min(n, kMaxElements));
  };
  Estimate total{(operands + result) / kWordBytes, operands + product};
  total.cycles += batch * price({.kernel = Kernel::kGemm,
                                 .dtype = dtype,
                                 .rows = narrow(rows),
                                 .columns = narrow(columns),
                                 .inner = narrow(inner)})
                              .cycles;
  if (grid.inner > 1) {
    total.cycles += cycles::kPhaseOverhead + cycles::kTypicalFlight + cycles::copy(result) +
                    result * (grid.inner - 1) / kWordBytes +
                    batch * in_type({cycles::sum(piece, grid.inner)}, dtype).cycles;
    total.bytes = product + std::max(operands, result * (grid.inner + 1));
  }
  return total;
}

}  // namespace

GemmGrid choose_grid(const GemmShape& shape, DType dtype, int tiles, std::int64_t scratch_bytes) {
  const std::int64_t strips = ceil_div(shape.inner, kPanelBytes / size_of(dtype));
  const std::int64_t panels = ceil_div(shape.columns, kPanelColumns);
  GemmGrid best;
  std::pair lowest{std::numeric_limits<std::int64_t>::max(), Cycles{0}};
  for (const std::int64_t batch : useful_part_counts(shape.batch, tiles)) {
    for (const std::int64_t inner : useful_part_counts(strips, tiles / batch)) {
      for (const std::int64_t columns : useful_part_counts(panels, tiles / batch / inner)) {
        // More row parts never cost a tile anything, so take as many as are left.
        const std::int64_t rows =
            ceil_div(shape.rows, ceil_div(shape.rows, tiles / batch / inner / columns));
        GemmGrid grid{batch, rows, inner, columns};
        const Estimate found = estimate(shape, grid, dtype);
        const std::pair rank{std::max(found.bytes, scratch_bytes), found.cycles};
        if (rank < lowest) {
          lowest = rank;
          best = grid;
          best.bytes = found.bytes;
        }
      }
    }
  }
  return best;
}

}  // namespace tw::ipu::mid
