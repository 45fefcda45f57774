#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "targets/ipu21/mid/route.h"
#include "targets/ipu21/target/kernel.h"

namespace tw::ipu::mid {

/// Makes a product a convolution. Its batch is then the groups, each with `inner` channels and
/// `columns` filters, and its rows are the positions.
struct Convolution {
  Window window;
  std::int64_t channels, filters;  // In all. The last group may have fewer than the others.
  /// Filters are cut at multiples of this. An FP8 panel of the next layer has 32.
  std::int64_t filter_unit = kPanelColumns;
  /// Up to so many bytes of weights stay on each tile that uses them, and are not sent.
  std::int64_t kept_bytes = 0;
  /// Several small groups run as one, with fillers between their weights.
  bool merges_groups = false;

  auto operator<=>(const Convolution&) const = default;
};

struct GemmProblem {
  std::int64_t batch, rows, inner, columns;
  DType dtype;
  bool left_is_constant = false;
  bool right_is_constant = false;
  bool wide_sums = false;  // F16 operands have an F32 result.

  std::optional<Convolution> convolution = {};

  std::int64_t column_unit() const {
    return convolution ? convolution->filter_unit : kPanelColumns;
  }
  DType sum_type() const { return wide_sums ? DType::kF32 : vector_type(dtype); }
  auto operator<=>(const GemmProblem&) const = default;
};

/// False if the grid has more parts than there are tiles or panels.
bool is_possible(const GemmGrid& grid, const GemmProblem& problem, int tiles);

/// The kernel that a tile of the grid runs, without its sizes.
KernelCall kernel_for(const GemmProblem& problem, const GemmGrid& grid);
/// `part` of the problem's window, as such a tile slides it.
Window as_slid(Window part, const GemmProblem& problem, const GemmGrid& grid);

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

  /// Whether a convolution's weights are small enough for that.
  bool keeps_weights() const {
    return problem_.convolution && format(2).bytes() <= problem_.convolution->kept_bytes;
  }
  Cycles operand_cycles(Pairing pairing) const;
  /// Adding the partials within their group, and sending the sums on.
  Cycles reduction_cycles(SumSplit split) const;
  /// Everything, by the best routes.
  Cycles cycles() const;
  std::int64_t bytes() const;

 private:
  ShardFormat format(int operand) const;

  const Machine& machine_;
  GemmProblem problem_;
  GemmGrid grid_;
  KernelCall call_;
  std::int64_t calls_;
  ShardFormat product_;
};

/// The quicker of the kernels that could add partial sums into such a cell.
Kernel sum_kernel(const ShardFormat& result);
/// By that kernel, unless another is given.
Cycles sum_cycles(const Machine& machine, const ShardFormat& result, std::int64_t partials,
                  std::optional<Kernel> kernel = {});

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
