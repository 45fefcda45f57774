#pragma once

#include <cstdint>
#include <vector>

#include "targets/ipu21/low/low.h"

namespace tw::ipu::low {

/// One tile's part in the transfers of one kind.
struct Lanes {
  std::int32_t words_out = 0;
  std::int32_t words_in = 0;
  std::int32_t sends = 0;
  std::int32_t receives = 0;
  /// Each needs the mux to be set.
  std::int32_t senders = 0;

  Lanes& operator+=(const Lanes& other);
};

/// One tile's part in a phase.
struct Endpoint {
  Lanes unicast;
  Lanes multicast;
  Lanes pairable;  // Multicasts that could travel in paired mode.

  Endpoint& operator+=(const Endpoint& other);
  Lanes total() const;
};

/// What some transfers ask of each tile.
using Load = std::vector<Endpoint>;

/// Relies on the transfers being in order of their source.
Load load_of(const Program& program, const Exchange& exchange);

/// How a phase is priced before it is scheduled.
enum class CostModel : std::uint8_t {
  kPayload,
  /// For comparison only: the price that led ipu-stack's planner astray. A phase costs the larger
  /// of payload / 4 + 600 and 160 for each fragment, neighbouring tiles share a send lane, and each
  /// operator costs as much as its slowest tile.
  kPerFragment,
};

/// From the last tile's arrival to the end of the phase.
Cycles phase_cycles(const Load& load, const Machine& machine, CostModel model);

std::int64_t largest_payload_bytes(const Load& load);
std::int64_t most_fragments(const Load& load);
/// The likely size of the tile's row.
std::int64_t row_bytes(const Endpoint& endpoint);

}  // namespace tw::ipu::low
