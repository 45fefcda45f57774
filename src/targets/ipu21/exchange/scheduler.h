#pragma once

#include <vector>

#include "targets/ipu21/exchange/tile_schedule.h"

namespace tw::ipu::exchange {

/// When every message of a phase is sent and received.
struct Timetable {
  std::vector<TileSchedule> tiles;

  Time horizon() const;
};

/// Times every transfer, in forms that have been seen on hardware. With `switch_bases`, a tile that
/// sends both moving and other words leaves room to reload its base between the two. The result
/// does not depend on the order of independent transfers. Throws Error for a transfer that no row
/// can perform.
///
/// It makes attempts until it has scheduled about `effort` deliveries, and at least one.
Timetable make_timetable(const Traffic& traffic, int tiles, bool switch_bases, std::int64_t effort,
                         std::int64_t most_attempts);

}  // namespace tw::ipu::exchange
