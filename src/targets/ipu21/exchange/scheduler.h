#pragma once

#include <vector>

#include "targets/ipu21/exchange/list_scheduler.h"

namespace tw::ipu::exchange {

/// When every message of a phase is sent and received.
struct Timetable {
  std::vector<TileSchedule> tiles;

  Time horizon() const;
};

/// Times every transfer, in forms that have been seen on hardware. Every attempt keeps the
/// `pointers` and `switch_bases` of `rules`. With the latter, a tile that
/// sends both moving and other words leaves room to reload its base between the two. The result
/// does not depend on the order of independent transfers. Throws Error for a transfer that no row
/// can perform.
///
/// It makes attempts until it has scheduled about `effort` deliveries, and at least one.
Timetable make_timetable(const Traffic& traffic, int tiles, const Strategy& rules,
                         std::int64_t effort, std::int64_t most_attempts);

}  // namespace tw::ipu::exchange
