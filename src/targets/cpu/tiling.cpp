#include "targets/cpu/tiling.h"

#include <algorithm>
#include <cmath>

#include "support/arithmetic.h"
#include "support/overloaded.h"
#include "targets/cpu/kernels/dense.h"

namespace tw::cpu {
namespace {

using tiled::Box;
using tiled::cut;
using tiled::Range;
using tiled::View;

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

/// Lengths are known only in a run, so attention to a cache has more for each thread.
constexpr std::int64_t kTasksForEachCache = 4;

// In values, for operators that do little with each.
constexpr std::int64_t kFewestValues = 2'048;
constexpr std::int64_t kMostValues = 1 << 18;

Shape outer_axes(const View& stack) { return {stack.shape().begin(), stack.shape().end() - 2}; }

Box with(Box box, std::initializer_list<Range> more) {
  box.insert(box.end(), more);
  return box;
}

}  // namespace

std::vector<Box> Tiling::operator()(const tiled::Tile& whole) const {
  const View& out = whole.out;
  const auto cut_rows = [&](const View& x) {
    return cut_lightly(x, {x.shape().begin(), x.shape().end() - 1});
  };
  return match(
      whole.work, [&](const tiled::Product& op) { return cut_product(op, out); },
      [&](const tiled::Attention& op) { return cut_attention(op, out); },
      [&](const tiled::Norm& op) { return cut_rows(op.x); },
      [&](const tiled::Rotation& op) { return cut_rows(op.x); },
      [&](const tiled::Append& op) {
        return cut(out.shape(), std::min(threads_, ceil_div(op.key.count(), kFewestValues)));
      },
      [&](const tiled::PagedAttention&) { return cut_paged_attention(out); },
      [&](const tiled::PackedAttention&) { return cut_packed_attention(out); },
      [&](const tiled::Extremes& op) { return cut_rows(op.x); },
      [&](const tiled::Softmax& op) { return cut_rows(op.x); },
      [&](const tiled::Reduce& op) { return cut_rows(op.x); },
      [&](const tiled::Gather& op) { return op.is_lookup() ? cut_rows(out) : std::vector<Box>(1); },
      [](const tiled::Interpret&) { return std::vector<Box>(1); },
      [&](const OneOf<tiled::Pointwise, tiled::Copy> auto&) {
        return cut_lightly(out, out.shape());
      });
}

std::vector<Box> Tiling::cut_product(const tiled::Product& op, const View& out) const {
  const std::int64_t columns = out.extent(-1);
  const std::int64_t all_rows = out.count() / columns;
  if (std::holds_alternative<tiled::Product::ByChannel>(op.right)) {
    std::vector<Box> boxes;
    const std::vector<Range> rows = cut(all_rows, row_blocks(all_rows));
    const double work = static_cast<double>(out.count() * op.inner());
    for (const Range& block : rows) {
      for (const Range& part : cut(columns, parts_of_each(std::ssize(rows), work), kFewestColumns))
        boxes.push_back({block, part});
    }
    return boxes;
  }
  const std::vector<Box> groups = cut(outer_axes(out), row_blocks(all_rows) * 2);
  const std::vector<Range> rows =
      cut(out.extent(-2), ceil_div(row_blocks(all_rows), std::ssize(groups)));
  const std::int64_t blocks = std::ssize(groups) * std::ssize(rows);
  const std::vector<Range> parts =
      cut(columns, column_blocks(blocks, all_rows, op.inner(), columns),
          kernels::panel_shape().width());
  std::vector<Box> boxes;
  for (const Box& group : groups) {
    for (const Range& block : rows) {
      for (const Range& part : parts) boxes.push_back(with(group, {block, part}));
    }
  }
  return boxes;
}

std::vector<Box> Tiling::cut_attention(const tiled::Attention& op, const View& out) const {
  const std::int64_t queries = out.extent(-2);
  const double work =
      static_cast<double>(op.query.count() + out.count()) * static_cast<double>(op.key.extent(-2));
  const std::int64_t sequences = out.rank() > 3 ? out.extent(0) : 1;
  // Whole sequences go first, as the products around it cut them.
  const std::vector<Range> rows = cut(queries, ceil_div(row_blocks(sequences * queries), sequences),
                                      kernels::queries_at_once());
  const std::vector<Box> heads =
      cut(outer_axes(out), std::max(parts_of_each(std::ssize(rows), work),
                                    row_blocks(sequences * queries) / std::ssize(rows)));
  std::vector<Box> boxes;
  for (const Range& block : rows) {
    for (const Box& some : heads) boxes.push_back(with(some, {block}));
  }
  return boxes;
}

std::vector<Box> Tiling::cut_paged_attention(const View& out) const {
  const std::int64_t tasks = threads_ == 1 ? 1 : kTasksForEachCache * threads_;
  const std::vector<Range> heads = cut(out.extent(0), tasks);
  const std::int64_t blocks = row_blocks(out.extent(1));
  std::vector<Box> boxes;
  for (const Range& rows :
       cut(out.extent(1), round_up(ceil_div(tasks, std::ssize(heads)), blocks))) {
    for (const Range& some : heads) boxes.push_back({some, rows});
  }
  return boxes;
}

/// By heads as far as they go, since a cut between rows may fall within a sequence.
std::vector<Box> Tiling::cut_packed_attention(const View& out) const {
  return cut({out.extent(0), out.extent(1)}, threads_ == 1 ? 1 : kMostTasksPerThread * threads_);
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

std::vector<Box> Tiling::cut_lightly(const View& read, const Shape& axes) const {
  const std::int64_t values = read.count();
  const std::int64_t wanted = std::max(row_blocks(values / read.extent(-1)), threads_);
  return cut(axes,
             std::max(ceil_div(values, kMostValues), std::min(wanted, values / kFewestValues)));
}

}  // namespace tw::cpu
