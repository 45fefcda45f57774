#pragma once

#include "ipu/exchange/tile_schedule.h"

namespace tw::ipu::exchange {

/// The instructions of one tile's schedule, with a patch for each address that moves.
Row encode_row(const TileSchedule& schedule, const Traffic& traffic);

}  // namespace tw::ipu::exchange
