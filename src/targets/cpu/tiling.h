#pragma once

#include "tiled/tiling.h"

/// The cpu target: tile programs on the task runtime.
namespace tw::cpu {

/// How work is cut into tasks for some number of threads. None of it affects a result.
///
/// Every operator cuts the same number of rows in the same places. So a tile waits only for the
/// tiles of its own rows, and a thread that finishes early goes on to the next operator.
class Tiling {
 public:
  using ByWinograd = std::function<bool(const tiled::Convolution&)>;

  /// Whether a product rounds its rows to bytes first, and then writes each result only once.
  using RoundsRows = std::function<bool(const tiled::Product&)>;

  Tiling(int threads, ByWinograd by_winograd, RoundsRows rounds_rows = {})
      : threads_(threads),
        by_winograd_(std::move(by_winograd)),
        rounds_rows_(std::move(rounds_rows)) {}

  /// Attention to a cache that has fewer heads times rows is split by its keys too.
  std::int64_t fewest_attention_tasks() const { return threads_; }

  std::vector<tiled::Box> operator()(const tiled::Tile& whole) const;

 private:
  /// A block of more rows pushes its own activations out of the L2 cache.
  static constexpr std::int64_t kMostRows = 132;

  std::vector<tiled::Box> cut_product(const tiled::Product& op, const tiled::View& out) const;
  std::vector<tiled::Box> cut_convolution(const tiled::Convolution& op,
                                          const tiled::View& out) const;
  std::vector<tiled::Box> cut_experts(const tiled::ExpertProduct& op, const tiled::View& out) const;
  std::vector<tiled::Box> cut_pool(const tiled::Pool& op, const tiled::View& out) const;
  std::vector<tiled::Box> cut_attention(const tiled::Attention& op, const tiled::View& out) const;
  std::vector<tiled::Box> cut_paged_attention(const tiled::PagedAttention& op,
                                              const tiled::View& out) const;
  std::vector<tiled::Box> cut_packed_attention(const tiled::View& out) const;
  /// For an operator that does little with each value that it reads.
  std::vector<tiled::Box> cut_lightly(const tiled::View& read, const Shape& axes) const;

  std::int64_t row_blocks(std::int64_t rows, std::int64_t most_rows = kMostRows) const;
  /// Into how many parts to cut the columns of a product, which has `blocks` blocks of rows.
  std::int64_t column_blocks(std::int64_t blocks, std::int64_t rows, const tiled::Product& op,
                             std::int64_t columns) const;
  /// Into how many parts to cut each of `blocks`. `work` is the multiply-adds of all.
  std::int64_t parts_of_each(std::int64_t blocks, double work) const;

  std::int64_t threads_;
  ByWinograd by_winograd_;
  RoundsRows rounds_rows_;
};

}  // namespace tw::cpu
