#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "targets/ipu21/sim/receiver.h"
#include "targets/ipu21/sim/sram.h"

namespace tw::ipu::sim {

/// Runs one exchange phase at a time, from the words of its rows.
class Fabric {
 public:
  explicit Fabric(const Target& target)
      : machine_(target.machine),
        rows_(target.tiles),
        writes_(target.tiles),
        relays_(target.tiles) {}

  /// Works out every write of the phase and checks the rules of the exchange. A fault is an Error
  /// that starts "tile N, <phase>". `row_of` and `inspect` are called for each tile, from any
  /// thread; `inspect` may look at that tile's effects and writes.
  void execute(const std::string& phase, const std::function<RowEntry(Tile)>& row_of,
               const std::function<void(Tile)>& inspect);

  /// Moves the data of the phase last executed.
  void deliver(Sram& sram) const;

  const RowEffects& effects(Tile tile) const { return rows_[index_of(tile)]; }
  std::span<const Write> writes(Tile tile) const { return writes_[index_of(tile)]; }
  Time horizon() const;

 private:
  void check_borrowed_lane(Tile tile) const;
  void check_loopback(const std::string& phase) const;
  void deliver_in_time_order(Sram& sram) const;

  Machine machine_;
  std::vector<RowEffects> rows_;
  std::vector<std::vector<Write>> writes_;
  std::vector<std::uint8_t> relays_;  // Whether a tile both sends and receives some address.
};

}  // namespace tw::ipu::sim
