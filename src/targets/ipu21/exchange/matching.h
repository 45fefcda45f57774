#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <span>

#include "targets/ipu21/exchange/workload.h"

namespace tw::ipu::exchange {

/// Messages [next, end) of one sender on one channel, in order of address.
struct Batch {
  MessageId next;
  MessageId end;
  Tile source;
  std::int16_t flight;  // To the channel's first listener.
  std::int64_t words;
};

/// A tile's outgoing lane, in brief.
struct Lane {
  std::int64_t words;  // Still to send.
  Time end = 0;        // Of its latest send.
};

/// A batch to serve next, and when. A lower score is better.
struct Choice {
  std::size_t batch = 0;
  Time slot = 0;
  std::int64_t score = std::numeric_limits<std::int64_t>::max();
};

/// Picks the next sender for a lone listener. In a reduction every lane is full, both in and out,
/// so a cycle lost at either end is lost for good, and the best sender is one that comes free just
/// as the listener does.
class Matching {
 public:
  /// The listener can store a word from time `ready` on.
  Matching(std::span<const Lane> lanes, Time ready, int load_weight)
      : lanes_(lanes), ready_(ready), load_weight_(load_weight) {}

  std::int64_t score(const Batch& batch, Time slot) const;
  /// The best few, in order, if no controls clash and no hazard is in the way.
  std::array<Choice, 3> shortlist(std::span<const Batch> batches) const;

 private:
  std::span<const Lane> lanes_;
  Time ready_;
  int load_weight_;
};

}  // namespace tw::ipu::exchange
