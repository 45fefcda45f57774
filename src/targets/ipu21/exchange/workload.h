#pragma once

#include <vector>

#include "targets/ipu21/exchange/messages.h"

namespace tw::ipu::exchange {

using MessageId = std::uint32_t;
using ChannelId = std::int32_t;

/// What every attempt to schedule a phase starts from. Messages with the same listeners form a
/// channel. Both are numbered by their contents, never by how the transfers were listed.
struct Workload {
  struct Sender {
    std::int64_t words = 0;
    ElementSet reads = 0;
    /// The drift of most of its moving words, which its base can follow.
    std::int32_t main_drift = Transfer::kStationary;
    bool mixed = false;  // It sends other words as well.
  };

  Messages messages;  // By channel, then sender, then address.
  std::vector<ChannelId>
      channel_of;  // The widest channels, which are the hardest to start, come first.
  std::vector<Dependency> dependencies;
  /// For each message, the words on the longest chain of messages that wait for it.
  std::vector<std::int64_t> chain_words;
  std::vector<Sender> senders;
  std::int64_t busiest_lane = 0;
  /// The same, counting a pairable word as half.
  std::int64_t busiest_paired_lane = 0;
  bool any_pairable = false;
};

Workload make_workload(const Traffic& traffic, int tiles);

}  // namespace tw::ipu::exchange
