#include "targets/cpu/tiling.h"

#include <algorithm>
#include <cmath>

#include "support/arithmetic.h"

namespace tw::cpu {
namespace {

/// A block of fewer rows uses each weight too little to hide the time of fetching it.
constexpr std::int64_t kFewestRows = 16;
/// A block of more rows pushes its own activations out of the L2 cache.
constexpr std::int64_t kMostRows = 132;
/// Each task copies its left operand, which costs as much as two columns of the product.
constexpr std::int64_t kFewestColumns = 64;
/// Results of one task. More would leave the L2 cache before their activation is applied.
constexpr std::int64_t kMostResults = 1 << 16;

// In multiply-adds, of which a core does about 40,000 in a microsecond.
/// Less is not worth moving to another core.
constexpr double kLeastWork = 50'000;
/// A thread's share is cut into tasks of this size, so that the others can take some if it is slow.
constexpr double kAmpleWork = 8'000'000;
/// But into no more than this many.
constexpr std::int64_t kMostTasksPerThread = 2;

// In values, for operators that do little with each.
constexpr std::int64_t kFewestValues = 2'048;
constexpr std::int64_t kMostValues = 1 << 18;

}  // namespace

std::vector<Range> cut(std::int64_t extent, std::int64_t parts, std::int64_t unit) {
  const std::int64_t units = ceil_div(extent, unit);
  parts = std::min(parts, units);
  std::vector<Range> ranges;
  for (std::int64_t part = 0; part < parts; ++part) {
    const std::int64_t first = part * units / parts * unit;
    ranges.push_back({first, std::min((part + 1) * units / parts * unit, extent) - first});
  }
  return ranges;
}

std::vector<Box> cut(const Shape& shape, std::int64_t parts) {
  std::vector<Box> boxes{{}};
  for (const std::int64_t extent : shape) {
    std::vector<Box> finer;
    const std::vector<Range> ranges = cut(extent, ceil_div(parts, std::ssize(boxes)));
    for (const Box& box : boxes) {
      for (const Range& range : ranges) finer.emplace_back(box).push_back(range);
    }
    boxes = std::move(finer);
  }
  return boxes;
}

std::int64_t Tiling::row_blocks(std::int64_t rows) const {
  const std::int64_t needed = ceil_div(rows, kMostRows);
  return std::max(needed, std::min(round_up(needed, threads_), rows / kFewestRows));
}

std::int64_t Tiling::parts_of_each(std::int64_t blocks, double work) const {
  if (threads_ == 1) return 1;
  const auto per_thread =
      std::clamp<std::int64_t>(std::llround(work / kAmpleWork) / threads_, 1, kMostTasksPerThread);
  const auto worthwhile = std::max<std::int64_t>(1, std::llround(work / kLeastWork));
  return ceil_div(std::min(threads_ * per_thread, worthwhile), blocks);
}

std::int64_t Tiling::column_blocks(std::int64_t blocks, std::int64_t rows, std::int64_t inner,
                                   std::int64_t columns) const {
  constexpr std::int64_t kRowsPerFetch = 8;  // Fetching a weight takes as long as this many uses.
  const std::int64_t height = std::min(kMostRows, ceil_div(rows, blocks));
  const double work =
      static_cast<double>(std::max(rows, kRowsPerFetch)) * static_cast<double>(inner * columns);
  const std::int64_t shared =
      std::min(parts_of_each(blocks, work), ceil_div(columns, kFewestColumns));
  return round_up(ceil_div(height * columns, kMostResults), shared);
}

std::int64_t Tiling::head_groups(std::int64_t blocks, double work) const {
  return parts_of_each(blocks, work);
}

std::int64_t Tiling::light_tasks(std::int64_t rows, std::int64_t columns) const {
  const std::int64_t values = rows * columns;
  const std::int64_t wanted = std::max(row_blocks(rows), threads_);
  return std::max(ceil_div(values, kMostValues), std::min(wanted, values / kFewestValues));
}

}  // namespace tw::cpu
