#include "targets/cuda/plan.h"

#include <algorithm>
#include <map>

#include "support/arithmetic.h"
#include "support/overloaded.h"
#include "targets/cuda/fusion.h"
#include "tiled/split_keys.h"
#include "tiled/tiling.h"

namespace tw::gpu {
namespace {

using tiled::Box;
using tiled::cut;
using tiled::Range;
using tiled::View;

/// Well inside L2. Up to here no temporary takes another's bytes, which would cost an edge.
constexpr std::int64_t kUnsharedBytes = 16 << 20;

// In values that a task reads, for operators that do little with each.
constexpr std::int64_t kFewestValues = 4 * kThreads;
constexpr std::int64_t kMostValues = 1 << 16;
/// More for one operator only make the lists longer.
constexpr std::int64_t kMostTasks = 1024;

/// Cuts the first `axes` of a result. A kernel sees only its last four, so the others are cut
/// whole.
std::vector<Box> cut_axes(const View& out, int axes, std::int64_t parts) {
  const std::span<const std::int64_t> shape = out.shape();
  return cut(Shape(shape.begin(), shape.begin() + axes),
             std::max(parts, element_count(shape.first(std::max(out.rank() - kAxes, 0)))));
}

std::int64_t parts_for(std::int64_t values, std::int64_t workers) {
  const std::int64_t most = std::max(std::min(values / kMostValues, kMostTasks), workers);
  return std::clamp<std::int64_t>(values / kFewestValues, 1, most);
}

/// Into ranges of `size`, but for the last.
std::vector<Range> cut_by(std::int64_t extent, std::int64_t size) {
  std::vector<Range> ranges;
  for (std::int64_t first = 0; first < extent; first += size)
    ranges.push_back({first, std::min(size, extent - first)});
  return ranges;
}

std::vector<Box> cross(const std::vector<Box>& outer, const std::vector<Range>& inner) {
  std::vector<Box> boxes;
  for (const Box& box : outer) {
    for (const Range& range : inner) boxes.emplace_back(box).push_back(range);
  }
  return boxes;
}

/// The tile with which the slowest worker would end first.
std::vector<Box> cut_packed(const tiled::Product& op, const View& out, std::int64_t workers) {
  const std::int64_t rows = out.extent(0);
  const std::int64_t columns = out.extent(1);
  // With few rows, each warp has sums of its own for every strip, in shared memory.
  constexpr std::int64_t kBytesForSums = 16 << 10;
  const std::int64_t matrices = op.gate ? 2 : 1;
  const std::int64_t most_strips =
      rows > kFewRows ? kWarps : kBytesForSums / (matrices * rows * kWarps * kSumBytes);
  std::optional<std::array<std::int64_t, 3>> best;  // Time, rows and columns.
  for (std::int64_t height = 2 * kFewRows; height <= kMostRows; height *= 2) {
    for (std::int64_t strips = 1; strips <= most_strips; ++strips) {
      const std::int64_t width = strips * kStripColumns;
      const std::int64_t tasks = ceil_div(rows, height) * ceil_div(columns, width);
      const std::int64_t cost = product_cost(std::min(rows, height), op.inner, matrices * strips);
      const std::array tile{ceil_div(tasks, workers) * cost, height, width};
      best = std::min(best.value_or(tile), tile);
    }
  }
  return cross(cross({Box()}, cut_by(rows, best.value()[1])), cut_by(columns, best.value()[2]));
}

std::vector<Box> cut_attention(const View& out) {
  const std::vector<Box> matrices = cut_axes(out, out.rank() - 2, kMostTasks);
  return cross(matrices,
               cut(out.extent(-2), ceil_div(kMostTasks, std::ssize(matrices)), kQueryTile));
}

/// Into as many parts as leave no worker idle. A merge reads four values at a time.
tiled::Program with_keys_split(tiled::Program program, std::int64_t workers) {
  constexpr std::int64_t kMostParts = 16;
  if (std::ranges::any_of(program.caches,
                          [](const auto& cache) { return cache.value_size % 4 != 0; }))
    return program;
  const auto count_parts = [&](std::int64_t tasks) {
    return std::clamp(workers / tasks, std::int64_t{1}, +kMostParts);
  };
  return split_keys(std::move(program), count_parts, kRunOfKeys);
}

/// Rows of one sequence share their keys, as far as a tile of queries goes.
std::vector<Box> cut_paged_attention(const tiled::PagedAttention& op, const View& out,
                                     std::int64_t workers) {
  if (op.parts) {
    // The first parts are live most often. Coming first, they get the workers that are idle, and
    // so have time to load their keys.
    std::vector<Box> boxes = cut_axes(out, 3, out.count());
    std::ranges::stable_sort(boxes, {}, [](const Box& box) { return box[2].first; });
    return boxes;
  }
  const std::int64_t heads = out.extent(0);
  const std::int64_t rows =
      std::min(heads * out.extent(1) / workers, std::int64_t{kQueryTile} / out.extent(2));
  return cross(cut(Shape{heads}, heads), cut_by(out.extent(1), std::max<std::int64_t>(rows, 1)));
}

/// A product with packed weights has only its share of the workers.
std::vector<Box> cut_for_device(const tiled::Tile& whole, std::int64_t workers,
                                std::int64_t share) {
  const View& out = whole.out;
  const auto by_warp = [&](const View& x) {
    const std::int64_t rows = x.count() / x.extent(-1);
    return cut_axes(out, out.rank() - 1,
                    std::min(ceil_div(rows, kWarps), parts_for(x.count(), workers)));
  };
  const auto by_row = [&](std::int64_t fewest) {
    return cut_axes(out, out.rank() - 1, std::max(fewest, parts_for(out.count(), workers)));
  };
  const auto by_sums = [&](std::int64_t terms) {
    return cut_axes(out, out.rank(),
                    std::min(parts_for(out.count() * terms, workers), out.count() / kThreads + 1));
  };
  const auto by_product = [&](const tiled::Product& op) {
    return is_packed(op) ? cut_packed(op, out, share) : by_sums(op.inner);
  };
  return match(
      whole.work, by_product, [&](const tiled::Convolution& op) { return by_product(op.product); },
      [&](const tiled::Pool& op) { return by_sums(op.windows.taps()); },
      [&](const tiled::Attention&) { return cut_attention(out); },
      [&](const tiled::PagedAttention& op) { return cut_paged_attention(op, out, workers); },
      [&](const tiled::MergeParts&) { return cut_axes(out, 2, out.count()); },
      [&](const tiled::Append&) { return cut(out.shape(), out.count()); },
      [&](const tiled::Norm& op) {
        const bool shares_rows = op.x.extent(-1) > std::int64_t{4} * kFoursInRegisters * kLanes;
        return shares_rows ? by_row(1) : by_warp(op.x);
      },
      [&](const tiled::Softmax& op) { return by_warp(op.x); },
      [&](const tiled::Reduce& op) { return by_warp(op.x); },
      [&](const tiled::Rotation&) { return by_row(workers / 2); },
      [&](const tiled::Gather& op) { return op.is_lookup() ? by_row(1) : std::vector<Box>(1); },
      [&](const OneOf<tiled::Pointwise, tiled::Copy, tiled::Interpret, tiled::Extremes,
                      tiled::PackedAttention, tiled::Resample, tiled::Recurrence, tiled::RunningSum,
                      tiled::Sort, tiled::Scatter, tiled::Route, tiled::GroupRows,
                      tiled::ExpertProduct, tiled::MixExperts, tiled::CausalConv,
                      tiled::LinearAttention> auto&) {
        return cut_axes(out, out.rank(), parts_for(out.count(), workers));
      });
}

/// Products of the same rows, such as Q, K and V, run side by side and share the workers by their
/// columns. One that reads another's result, as in a prompt's gated MLP, has to follow it, and gets
/// them all.
IdVector<tiled::OperatorId, std::int64_t> share_workers(const tiled::Program& program,
                                                        std::int64_t count) {
  std::map<tiled::BufferId, std::vector<tiled::OperatorId>> readers;
  IdVector<tiled::OperatorId, std::int64_t> workers(program.operators.size(), count);
  for (const tiled::OperatorId id : program.operators.ids()) {
    const tiled::Tile& whole = program.operators[id].whole;
    const auto* product = product_in(whole.work);
    if (product == nullptr || !is_packed(*product)) continue;
    std::vector<tiled::OperatorId>& others = readers[product->left.buffer];
    const std::vector<View> reads = accesses(whole).reads;
    if (std::ranges::none_of(others, [&](tiled::OperatorId other) {
          return std::ranges::count(reads, program.operators[other].whole.out.buffer,
                                    &View::buffer) > 0;
        }))
      others.push_back(id);
  }
  const auto results = [&](tiled::OperatorId id) {
    return program.operators[id].whole.out.count();
  };
  for (const auto& [buffer, ids] : readers) {
    std::int64_t all = 0;
    for (const tiled::OperatorId id : ids) all += results(id);
    for (const tiled::OperatorId id : ids)
      workers[id] = std::max<std::int64_t>(1, count * results(id) / all);
  }
  return workers;
}

bool rounds_to_bytes(const tiled::Operator& op) {
  const tiled::Expression* expression = expression_in(op.whole.work);
  return expression != nullptr && std::ranges::count(expression->steps, Function::kRoundToByte,
                                                     &tiled::Expression::Step::function) > 0;
}

/// Many rows gain from larger chunks, if that still leaves the ring several pages.
Int scratch_bytes_for(const tiled::Program& program, const Card& card) {
  constexpr Int kForManyRows = 72 << 10;
  const bool has_many = std::ranges::any_of(program.operators, [](const tiled::Operator& op) {
    const auto* product = product_in(op.whole.work);
    return product != nullptr && is_packed(*product) && op.whole.out.extent(0) > kFewRows;
  });
  return has_many && card.shared_bytes >= std::int64_t{2} * kForManyRows ? kForManyRows
                                                                         : kLeastScratchBytes;
}

}  // namespace

bool is_packed(const tiled::Product& op) {
  return std::holds_alternative<tiled::Product::Columns>(op.right) &&
         op.inner >= formats::kFewestRoundedInputs;
}

std::int64_t product_cost(std::int64_t rows, std::int64_t inner, std::int64_t strips) {
  constexpr std::int64_t kStart = 1000;
  constexpr std::int64_t kBytesPerNs = 40;  // Into one multiprocessor, from L2 and memory together.
  return kStart + inner * (4 * rows + 2 * kStripColumns * strips) / kBytesPerNs;
}

Plan make_plan(tiled::Program program, const Card& card) {
  const std::int64_t workers = card.multiprocessors;
  const bool rounds = std::ranges::any_of(program.operators, rounds_to_bytes);
  program = with_heads_in_attention(std::move(program));
  program = with_gates_in_products(std::move(program));
  program = with_keys_split(std::move(program), workers);
  program = with_merges_on_load(std::move(program));
  std::vector<Stage> stages = sort_into_stages(program);
  const IdVector<tiled::OperatorId, std::int64_t> shares = share_workers(program, workers);
  for (const Stage& stage : stages) {
    for (std::size_t i = stage.first; i < stage.end; ++i) {
      const auto id = static_cast<tiled::OperatorId>(i);
      for (Box& box : stage.on_host
                          ? std::vector<Box>(1)
                          : cut_for_device(program.operators[id].whole, workers, shares[id]))
        program.tasks.push_back({id, std::move(box)});
    }
  }
  const Int scratch_bytes = scratch_bytes_for(program, card);
  tiled::Placement placement = place(program, kUnsharedBytes);
  tiled::Schedule order = schedule(program, placement);
  return {std::move(program),   std::move(stages), scratch_bytes, rounds,
          std::move(placement), std::move(order)};
}

}  // namespace tw::gpu
