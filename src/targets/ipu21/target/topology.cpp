#include "targets/ipu21/target/topology.h"

namespace tw::ipu {

std::optional<Tile> logical_of(PhysicalTile physical) {
  static constexpr auto kLogical = [] {
    std::array<Tile, kChipTiles> logical{};
    for (int tile = 0; tile < kChipTiles; ++tile) {
      logical[index_of(kSites[tile].physical)] = static_cast<Tile>(tile);
    }
    return logical;
  }();
  if (index_of(physical) >= kChipTiles) return {};
  return kLogical[index_of(physical)];
}

}  // namespace tw::ipu
