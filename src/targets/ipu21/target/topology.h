#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "support/ids.h"
#include "targets/ipu21/target/target.h"

namespace tw::ipu {

/// What a mux holds, and what routes are computed from.
enum class PhysicalTile : std::uint16_t {};

/// An event of the exchange clock, counted from the first word of a row.
using Time = std::int32_t;

/// After a write, sends may not read that element for this many events, the write's own included.
inline constexpr Time kWriteSettles = 6;
inline constexpr Time kShortestRow = 6;
/// The format is set this long before paired data is stored.
inline constexpr Time kFormatLead = 2;

/// We send no fewer words than this in paired mode, or if the sender listens too, than the second.
inline constexpr std::int32_t kShortestPaired = 32;
inline constexpr std::int32_t kShortestPairedLoopback = 64;

inline constexpr int kBothDirections = 3;

constexpr Tile partner_of(Tile tile) { return static_cast<Tile>(index_of(tile) ^ 1); }

/// Where a tile sits on the fabric.
struct Site {
  PhysicalTile physical;
  std::int8_t row, column, half, fold, side, tap;
};

constexpr Site compute_site(int logical) {
  const int strip = logical / 46;
  const int along = logical / 2 % 23;
  const int row = strip % 2 == 0 ? along : 22 - along;
  const int column = strip / 2;
  const int member = logical % 2;
  const int half = column / 8;
  const int side = half ^ (strip % 2);
  const auto small = [](int value) { return static_cast<std::int8_t>(value); };
  return {static_cast<PhysicalTile>(64 * row + 4 * column + 2 * member + strip % 2),
          small(row),
          small(column),
          small(half),
          small(half == 0 ? column : 15 - column),
          small(side),
          small(side == 0 ? 1 + member : 5 - member)};
}

inline constexpr auto kSites = [] {
  std::array<Site, kChipTiles> sites{};
  for (int tile = 0; tile < kChipTiles; ++tile) sites[tile] = compute_site(tile);
  return sites;
}();

constexpr PhysicalTile physical_of(Tile tile) { return kSites[index_of(tile)].physical; }
std::optional<Tile> logical_of(PhysicalTile physical);

struct Route {
  /// A word that leaves in slot s needs the receiver's mux at s + to_mux, which may be earlier.
  Time to_mux;
  /// 1 or 2: the direction bit that the sender must drive.
  int direction;
};

constexpr Route route(Tile from, Tile to) {
  const Site& a = kSites[index_of(from)];
  const Site& b = kSites[index_of(to)];
  const int distance = 6 * (b.fold - a.fold - a.side) + b.tap;
  const int turn = a.half == b.half ? a.column % 8 + 1 : 16 - a.column % 8;
  return {(distance > 0 ? distance : -distance) + turn + 4 * (a.fold - b.fold) + 8 * a.half -
              b.column + 2 * (a.row - b.row) - 30,
          distance > 0 ? 1 : 2};
}

/// Events from a 32-bit word passing the tile's mux to its write in SRAM.
constexpr Time mux_to_write(Tile tile) { return 52 + 2 * kSites[index_of(tile)].row; }

}  // namespace tw::ipu
