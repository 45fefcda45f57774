#pragma once

#include <span>
#include <vector>

#include "targets/ipu21/sim/row_decoder.h"

namespace tw::ipu::sim {

/// Consecutive items of one stream that a tile stores at consecutive addresses.
struct Write {
  Time start;  // When the first is stored.
  Time items;
  Time slot;  // When the first left its source.
  Address from;
  Address to;
  Tile source;
  std::uint8_t item_bytes;

  Time end() const { return start + items; }
  Address bytes() const { return items * item_bytes; }
};

/// What `tile` stores during a phase, in time order, given what every tile's row does. Throws
/// Error for a mistimed receive, or anything else that would leave its memory undefined.
void receive(Tile tile, std::span<const RowEffects> rows, const Machine& machine,
             std::vector<Write>& writes);

}  // namespace tw::ipu::sim
