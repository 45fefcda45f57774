#pragma once

#include <vector>

#include "targets/ipu21/exchange/tile_schedule.h"
#include "targets/ipu21/exchange/workload.h"

namespace tw::ipu::exchange {

/// The rules of one greedy attempt.
struct Strategy {
  enum class Order : std::uint8_t {
    /// Channels advance in order of time, each taking the best of its next few senders. A channel
    /// keeps its listeners until it has nothing left to send: a multicast needs all of them free at
    /// once, so taking turns with an overlapping channel would stall both.
    kChannels,
    /// The same, but any channel may cut in. Suits messages that wait for each other.
    kOpenChannels,
    /// One order for the whole chip, so that tiles with similar traffic stay in step.
    kLongestFirst,
    kShortestFirst,
    kByAddress,
  };
  Order order = Order::kChannels;
  /// How much a sender's backlog counts against the gap that waiting for it leaves.
  int load_weight = 1;
  /// Unless messages wait for each other, a lone listener picks its senders by Matching.
  bool matches = true;
  /// Sends in paired mode whatever can be.
  bool pair = false;
  bool switch_bases = false;
  Pointers pointers = Pointers::kEarly;
  bool mixes = false;  // See Ordering::kMixed.
  /// Varies the sender that each channel starts with.
  int seed = 0;
};

/// Places one message after another, each as early as it can go.
std::vector<TileSchedule> list_schedule(const Workload& workload, const Strategy& strategy);

}  // namespace tw::ipu::exchange
