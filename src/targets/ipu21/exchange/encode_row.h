#pragma once

#include "targets/ipu21/exchange/tile_schedule.h"

namespace tw::ipu::exchange {

/// The instructions of one tile's schedule. If it switches bases, the base follows its main drift
/// while it sends those words, and is zero otherwise. If not, with `moving_base` the base follows
/// that drift throughout, where that is representable and saves patches. Whatever address field
/// still differs between iterations gets a patch.
Row encode_row(const TileSchedule& schedule, const Traffic& traffic, bool moving_base);

}  // namespace tw::ipu::exchange
