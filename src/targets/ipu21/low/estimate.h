#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "targets/ipu21/low/ledger.h"
#include "targets/ipu21/low/patches.h"

namespace tw::ipu::low {

/// A plan's price before anything is placed or scheduled: the real kernels and transfers of every
/// tile, on per-tile timelines, with a model in place of each phase's schedule.
struct Estimate {
  struct Phase {
    std::size_t op;
    int repeats;
    /// Equal for phases that have the same transfers, in any plan.
    std::uint64_t key;
    std::int64_t payload_bytes;  // Of the busiest sender or receiver.
    std::int64_t fragments;      // Likewise.
    std::int64_t deliveries;     // On all tiles.
    Cycles cycles;               // With the barrier.
  };
  Cycles cycles = 0;
  /// What a search makes small. For a decoder it has a share of the prompt's cycles too.
  Cycles weighted_cycles = 0;
  /// The critical path's cycles in each operator of the plan.
  std::vector<Cycles> by_op;
  std::vector<Phase> phases;
  // For each tile.
  std::vector<std::int64_t> row_bytes;
  std::vector<std::int64_t> tensor_bytes;  // The most at once.

  /// Of all phases: what the time to lower and schedule the plan follows.
  std::int64_t deliveries() const;
};

Cycles weighted_cycles(const mid::Program& plan, std::span<const Cycles> by_op);

/// Remembers what each conversion and kernel cost, so that a plan which differs from an earlier one
/// in one operator takes little time. Threads may share it.
class Estimator {
 public:
  explicit Estimator(CostModel model = CostModel::kPayload, RowRules rules = {})
      : model_(model), rules_(rules) {}

  Estimate estimate(const mid::Program& plan, const Options& options);
  /// Grows with the time spent so far, but is the same on any machine.
  std::int64_t work_done() const { return work_done_; }

  /// A kernel, conversion or fetch. Any of these may be empty.
  struct Part {
    TileCycles before;
    Load load;
    std::vector<MovingSends> moving;
    TileCycles after;
    std::vector<std::int32_t> staging_bytes;
  };

 private:
  template <class Lower>
  const Part& find(std::uint64_t key, Lower lower);

  CostModel model_;
  RowRules rules_;
  std::mutex mutex_;  // Guards the two below.
  std::unordered_map<std::uint64_t, Part> known_;
  std::int64_t work_done_ = 0;
};

}  // namespace tw::ipu::low
