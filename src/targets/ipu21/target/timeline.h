#pragma once

#include <functional>
#include <vector>

#include "support/ids.h"
#include "targets/ipu21/target/cost.h"

namespace tw::ipu {

/// Where the modelled cycles of one inference went.
struct Timing {
  /// The parts add up to `total`.
  struct Split {
    Cycles compute = 0;
    Cycles exchange = 0;
    Cycles patching = 0;
    Cycles waiting = 0;
    Cycles links = 0;  // Between chips.
  };
  Cycles total = 0;
  /// Following the tile that reaches each barrier last. Its waiting is the barriers' own cost.
  Split critical_path;
  Split average_tile;
  /// The part of the critical path's compute whose price is assumed.
  Assumed assumed;
  struct Phase {
    Cycles horizon;
    /// How much later its barrier was than it would have been without patching.
    Cycles patch_delay;
  };
  /// In the order in which they ran.
  std::vector<Phase> phases;
};

/// One clock for each tile, joined only at exchanges. Different tiles may be charged concurrently.
class Timeline {
 public:
  explicit Timeline(const Target& target)
      : barrier_cycles_(target.machine.barrier_cycles), since_barrier_(target.tiles) {}

  void compute(Tile tile, Price price);
  void patch(Tile tile, Cycles cycles) { since_barrier_[index_of(tile)].patching += cycles; }

  /// A phase ends at the last arrival, plus the overhead, plus the longest row.
  void exchange(const std::function<Cycles(Tile)>& row_length);

  Timing finish() &&;

 private:
  struct Work {
    Cycles compute = 0;
    Assumed assumed;
    Cycles patching = 0;
  };

  /// Returns the last arrival, counted from the barrier before.
  Cycles join();

  Cycles barrier_cycles_;
  std::vector<Work> since_barrier_;
  Timing timing_;  // Until the end, `average_tile` holds sums over all tiles.
};

}  // namespace tw::ipu
