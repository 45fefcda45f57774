#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "targets/ipu21/target/target.h"

namespace tw::ipu::low {

/// Cycles for each tile.
using TileCycles = std::vector<std::int32_t>;

/// The timeline of ipu/target, which also says which operator of the plan each cycle of the
/// critical path belongs to.
class Ledger {
 public:
  Ledger(int tiles, std::size_t ops) : clocks_(tiles), by_op_(ops) {}

  /// `cycles` must last until the next barrier.
  void work(std::size_t op, const TileCycles& cycles, std::int64_t times = 1);
  /// Waits for the last tile, then for `cycles`. All since the barrier before counts `times` over.
  void barrier(std::size_t op, Cycles cycles, std::int64_t times = 1);
  std::vector<Cycles> finish() &&;

 private:
  struct Entry {
    std::size_t op;
    std::span<const std::int32_t> cycles;
    std::int64_t times;
  };
  void join(std::int64_t times);

  std::vector<Entry> since_barrier_;
  std::vector<Cycles> clocks_;
  std::vector<Cycles> by_op_;
};

}  // namespace tw::ipu::low
