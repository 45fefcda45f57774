#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "targets/ipu21/mid/route.h"

namespace tw::ipu::mid {

struct GemmProblem {
  std::int64_t batch, rows, inner, columns;
  DType dtype;
  bool left_is_constant = false;
  bool right_is_constant = false;
  bool wide_sums = false;  // F16 operands have an F32 result.

  DType sum_type() const { return wide_sums ? DType::kF32 : vector_type(dtype); }
  auto operator<=>(const GemmProblem&) const = default;
};

/// False if the grid has more parts than there are tiles or panels.
bool is_possible(const GemmGrid& grid, const GemmProblem& problem, int tiles);

/// The busiest tile of a grid, which stands for all: a grid's shards differ by at most one unit.
class GemmShard {
 public:
  GemmShard(const GemmProblem& problem, const GemmGrid& grid, const Machine& machine);

  OperandCell left(Pairing pairing) const;
  OperandCell right(Pairing pairing) const;
  const ShardFormat& product() const { return product_; }
  /// Makes the largest piece smallest.
  SumSplit even_split() const;
  ShardFormat piece(SumSplit split) const;

  Cycles operand_cycles(Pairing pairing) const;
  /// Adding the partials within their group, and sending the sums on.
  Cycles reduction_cycles(SumSplit split) const;
  /// Everything, by the best routes.
  Cycles cycles() const;
  std::int64_t bytes() const;

 private:
  const Machine& machine_;
  GemmProblem problem_;
  GemmGrid grid_;
  Index3 extent_;  // Matrices, rows and columns of the product.
  std::int64_t inner_;
  ShardFormat product_;
};

Cycles sum_cycles(const Machine& machine, const ShardFormat& result, std::int64_t partials);

struct RatedGrid {
  GemmGrid grid;
  Cycles cycles;
  std::int64_t bytes;
};

/// Remembers its answers, since a search plans the same products many times. It serves one
/// target, and threads may share it.
class GridShortlists {
 public:
  /// First the best grid that needs at most `scratch_bytes`, or else the leanest. Then its rivals:
  /// the next best, some faster ones that need more memory, and some that need much less.
  const std::vector<RatedGrid>& find(const GemmProblem& problem, const Target& target,
                                     std::int64_t scratch_bytes);

 private:
  std::mutex mutex_;
  std::map<std::pair<GemmProblem, std::int64_t>, std::vector<RatedGrid>> known_;
};

}  // namespace tw::ipu::mid
