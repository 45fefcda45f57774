#include "targets/cpu/tiling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/arithmetic.h"
#include "support/overloaded.h"
#include "targets/cpu/kernels/images.h"
#include "targets/cpu/kernels/patch.h"

namespace tw::cpu {
namespace {

using tiled::Box;
using tiled::cut;
using tiled::Range;
using tiled::View;

/// A block of fewer rows uses each weight too little to hide the time of fetching it.
constexpr std::int64_t kFewestRows = 16;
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
/// A task on an image makes about so many, which the next layer then finds in the L2 cache.
constexpr std::int64_t kValuesInCache = 1 << 15;

Shape outer_axes(const View& stack) { return {stack.shape().begin(), stack.shape().end() - 2}; }

Box with(Box box, std::initializer_list<Range> more) {
  box.insert(box.end(), more);
  return box;
}

std::vector<Box> grid(const std::vector<Range>& rows, const std::vector<Range>& columns) {
  std::vector<Box> boxes;
  boxes.reserve(rows.size() * columns.size());
  for (const Range& block : rows) {
    for (const Range& part : columns) boxes.push_back({block, part});
  }
  return boxes;
}

/// `count` bands, as the rows of so many tasks.
std::vector<Range> cut_bands(const kernels::Bands& bands, std::int64_t count, std::int64_t parts) {
  std::vector<Range> rows = cut(count, parts);
  for (Range& range : rows) {
    const std::int64_t first = bands.start_of(range.first);
    range = {first, bands.start_of(range.first + range.count) - first};
  }
  return rows;
}

}  // namespace

std::vector<Box> Tiling::operator()(const tiled::Tile& whole) const {
  const View& out = whole.out;
  const auto cut_rows = [&](const View& x) {
    return cut_lightly(x, {x.shape().begin(), x.shape().end() - 1});
  };
  return match(
      whole.work, [&](const tiled::Product& op) { return cut_product(op, out); },
      [&](const tiled::Convolution& op) { return cut_convolution(op, out); },
      [&](const tiled::Pool& op) { return cut_pool(op, out); },
      [&](const tiled::Recurrence&) {
        return cut(Shape{out.extent(0)}, std::min(threads_, ceil_div(out.extent(0), 2)));
      },
      [&](const tiled::ExpertProduct& op) { return cut_experts(op, out); },
      [&](const tiled::CausalConv&) {
        const std::int64_t parts =
            std::clamp<std::int64_t>(out.count() / kFewestValues, 1, threads_);
        return grid({{0, out.extent(0)}}, cut(out.extent(1), parts, kFewestColumns));
      },
      [&](const tiled::LinearAttention&) {
        return cut({out.extent(0), out.extent(1)},
                   threads_ == 1 ? 1 : kMostTasksPerThread * threads_);
      },
      [&](const tiled::MergeParts& op) {
        return cut_lightly(op.parts, {out.extent(0), out.extent(1)});
      },
      [&](const tiled::Scatter& op) {
        const std::int64_t parts =
            std::clamp<std::int64_t>(op.updates.count() / kValuesInCache, 1, threads_);
        return grid({{0, out.extent(0)}}, cut(out.extent(1), parts, kFewestColumns));
      },
      [&](const tiled::Attention& op) { return cut_attention(op, out); },
      [&](const tiled::Append& op) {
        return cut(out.shape(), std::min(threads_, ceil_div(op.key.count(), kFewestValues)));
      },
      [&](const tiled::PagedAttention& op) { return cut_paged_attention(op, out); },
      [&](const tiled::PackedAttention&) { return cut_packed_attention(out); },
      [&](const OneOf<tiled::Norm, tiled::Rotation, tiled::Extremes, tiled::Softmax, tiled::Reduce,
                      tiled::RunningSum, tiled::Sort, tiled::Route> auto& op) {
        return cut_rows(op.x);
      },
      [&](const tiled::Gather&) { return cut_rows(out); },
      [](const OneOf<tiled::Interpret, tiled::GroupRows> auto&) { return std::vector<Box>(1); },
      [&](const OneOf<tiled::Pointwise, tiled::Copy, tiled::Resample, tiled::MixExperts> auto&) {
        return cut_lightly(out, out.shape());
      });
}

std::vector<Box> Tiling::cut_product(const tiled::Product& op, const View& out) const {
  const std::int64_t columns = out.extent(-1);
  const std::int64_t all_rows = out.count() / columns;
  const std::vector<Box> groups = cut(outer_axes(out), row_blocks(all_rows) * 2);
  const std::vector<Range> rows =
      cut(out.extent(-2), ceil_div(row_blocks(all_rows), std::ssize(groups)));
  const std::int64_t blocks = std::ssize(groups) * std::ssize(rows);
  const std::int64_t width = kernels::panel_shape().width();
  const std::int64_t panels = ceil_div(columns, width);
  std::int64_t count = std::min(panels, column_blocks(blocks, all_rows, op, columns));
  // With one panel in some parts and two in others, all would wait for those with two.
  if (panels < 2 * count && count > 2) count = panels;
  const std::vector<Range> parts = cut(columns, count, width);
  std::vector<Box> boxes;
  for (const Box& group : groups) {
    for (const Range& block : rows) {
      for (const Range& part : parts) boxes.push_back(with(group, {block, part}));
    }
  }
  return boxes;
}

/// Tasks one below another round only their own rows, and pass their results on within one core.
/// But two of them may read the same expert, and the last slots may be empty. Tasks side by side
/// share any routing evenly.
std::vector<Box> Tiling::cut_experts(const tiled::ExpertProduct& op, const View& out) const {
  const std::int64_t slots = out.extent(0);
  constexpr std::int64_t kFewestSlots = 64;
  const std::int64_t by_size = op.routed_rows <= kFewestRows ? 1 : ceil_div(slots, kFewestSlots);
  const std::int64_t down = op.routed_rows == 1 ? std::min(slots, threads_)
                            : by_size < threads_ || threads_ == 1
                                ? std::min(by_size, threads_)
                                : std::min(by_size / threads_, kMostTasksPerThread) * threads_;
  const std::int64_t across = threads_ / std::gcd(down, threads_);
  return grid(cut(slots, down), cut(out.extent(1), across, kernels::panel_shape().width()));
}

/// Tasks side by side each read the image, and tasks one below another each read the filters. This
/// takes the grid with which the last thread would end first.
std::vector<Box> Tiling::cut_convolution(const tiled::Convolution& op, const View& out) const {
  // In multiply-adds.
  constexpr double kTaskCost = 40'000;
  const bool by_winograd = by_winograd_(op);
  const double read_cost = by_winograd ? 100 : 12;
  const double weight_cost = by_winograd ? 25 : 12;

  const std::int64_t rows = out.extent(0);
  const std::int64_t columns = out.extent(1);
  const std::int64_t channels = op.product.left.extent(1);
  const kernels::Bands bands(op.windows, by_winograd ? kernels::kWinogradLines : 0);
  const std::int64_t count = bands.per_image() * (rows / op.windows.positions());
  // Enough rows to make good use of each weight, and beyond that only what stays in the cache.
  const std::int64_t most_rows =
      std::max<std::int64_t>(by_winograd ? 800 : 232, kValuesInCache / std::max(channels, columns));
  const std::int64_t lanes = kernels::panel_shape().lanes;
  const std::int64_t unit = op.groups > 1 ? std::lcm(columns / op.groups, lanes) : lanes;
  const std::int64_t units = ceil_div(columns, unit);

  std::array<std::int64_t, 2> best{};
  double least = std::numeric_limits<double>::infinity();
  for (std::int64_t across = 1; across <= std::min(units, threads_);
       across += ceil_div(across, 2)) {
    const std::int64_t needed = std::min(count, ceil_div(rows, most_rows));
    for (const std::int64_t down :
         {needed, std::min(count, round_up(needed, ceil_div(threads_, across)))}) {
      const auto height =
          static_cast<double>(rows) / static_cast<double>(count) *
          (down * across <= threads_ ? static_cast<double>(ceil_div(count, down))
                                     : static_cast<double>(count) / static_cast<double>(down));
      const auto weights =
          static_cast<double>(std::min(columns, ceil_div(units, across) * unit) * op.product.inner);
      const double task = kTaskCost + weights * (height + weight_cost) +
                          height * static_cast<double>(channels) * read_cost;
      const double time = task * static_cast<double>(ceil_div(down * across, threads_));
      if (time < least) std::tie(least, best) = std::pair(time, std::array{down, across});
    }
  }
  return grid(cut_bands(bands, count, best[0]), cut(columns, best[1], unit));
}

std::vector<Box> Tiling::cut_pool(const tiled::Pool& op, const View& out) const {
  const kernels::Bands bands(op.windows);
  const std::int64_t count = bands.per_image() * (out.extent(0) / op.windows.positions());
  const std::int64_t values = std::max(op.image.count(), out.count());
  const std::int64_t wanted = values < kFewestValues * threads_
                                  ? ceil_div(values, kFewestValues)
                                  : round_up(ceil_div(values, kValuesInCache), threads_);
  const std::int64_t down = std::min(count, wanted);
  return grid(
      cut_bands(bands, count, down),
      cut(out.extent(1), ceil_div(std::min(wanted, threads_), down), kernels::panel_shape().lanes));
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

std::vector<Box> Tiling::cut_paged_attention(const tiled::PagedAttention& op,
                                             const View& out) const {
  if (op.parts) return cut({out.extent(0), out.extent(1), out.extent(2)}, out.count());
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

std::int64_t Tiling::row_blocks(std::int64_t rows, std::int64_t most_rows) const {
  const std::int64_t needed = ceil_div(rows, most_rows);
  return std::max(needed, std::min(round_up(needed, threads_), rows / kFewestRows));
}

std::int64_t Tiling::parts_of_each(std::int64_t blocks, double work) const {
  if (threads_ == 1) return 1;
  const auto per_thread =
      std::clamp<std::int64_t>(std::llround(work / kAmpleWork) / threads_, 1, kMostTasksPerThread);
  const auto worthwhile = std::max<std::int64_t>(1, std::llround(work / kLeastWork));
  return ceil_div(std::min(threads_ * per_thread, worthwhile), blocks);
}

std::int64_t Tiling::column_blocks(std::int64_t blocks, std::int64_t rows, const tiled::Product& op,
                                   std::int64_t columns) const {
  constexpr std::int64_t kRowsPerFetch = 8;  // Fetching a weight takes as long as this many uses.
  const std::int64_t height = std::min(kMostRows, ceil_div(rows, blocks));
  const double work =
      static_cast<double>(std::max(rows, kRowsPerFetch)) * static_cast<double>(op.inner * columns);
  const std::int64_t shared =
      std::min(parts_of_each(blocks, work), ceil_div(columns, kFewestColumns));
  // Rounding the rows in each task costs more than results that leave the L2 cache.
  if (rounds_rows_ && rounds_rows_(op))
    return std::max(shared, ceil_div(height * columns, 4 * kMostResults));
  return round_up(ceil_div(height * columns, kMostResults), shared);
}

std::vector<Box> Tiling::cut_lightly(const View& read, const Shape& axes) const {
  const std::int64_t values = read.count();
  const std::int64_t width = read.extent(-1);
  const std::int64_t wanted =
      std::max(row_blocks(values / width, std::max(kMostRows, kValuesInCache / width)), threads_);
  return cut(axes,
             std::max(ceil_div(values, kMostValues), std::min(wanted, values / kFewestValues)));
}

}  // namespace tw::cpu
