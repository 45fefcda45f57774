#include "targets/ipu21/exchange/messages.h"

#include <algorithm>

#include "support/error.h"

namespace tw::ipu::exchange {
namespace {

int iterations_of(const Traffic& traffic, const Transfer& transfer) {
  return transfer.drift == Transfer::kStationary ? 1 : traffic.iterations;
}

ElementSet elements_read(const Traffic& traffic, const Transfer& transfer, Address offset,
                         Address bytes) {
  ElementSet elements = 0;
  for (int i = 0; i < iterations_of(traffic, transfer); ++i)
    elements |= elements_of(traffic.source_address(transfer, i) + offset, bytes);
  return elements;
}

/// Whether a tile's own copy, at `to`, overlaps the source from below or from above.
std::pair<bool, bool> overlaps_source(const Traffic& traffic, const Transfer& transfer,
                                      Address to) {
  std::pair sides{false, false};
  const Address bytes = transfer.words * kWordBytes;
  for (int i = 0; i < iterations_of(traffic, transfer); ++i) {
    const Address from = traffic.source_address(transfer, i);
    sides.first |= to < from && from < to + bytes;
    sides.second |= from < to && to < from + bytes;
  }
  return sides;
}

/// A tile sets its mux for its own words before it sends them. For two lengths, the return to
/// neutral then falls on the send instruction, whenever that is.
bool collides_with_own_send(Tile tile, std::int32_t words) {
  const Time neutral = route(tile, tile).to_mux + words;
  return neutral == 0 || neutral == 1;
}

/// `listeners` has no tile twice. `more_follow` if the same words are sent again afterwards.
void add_send(const Traffic& traffic, const Transfer& transfer,
              std::span<const Destination> listeners, bool more_follow, Messages& messages) {
  const auto own = std::ranges::find(listeners, transfer.source, &Destination::tile);
  const Address bytes = transfer.words * kWordBytes;
  std::int32_t longest = transfer.words;
  bool backwards = false;
  if (own != listeners.end()) {
    if (listeners.size() == 1 && transfer.drift == Transfer::kStationary &&
        own->address == transfer.address)
      return;
    require(listeners.size() > 1,
            "tile {} sends to itself alone, which the exchange cannot do; use a local copy",
            index_of(transfer.source));
    // A tile that reads the element it writes must finish each send before the first word is back.
    if ((elements_read(traffic, transfer, 0, bytes) & elements_of(own->address, bytes)) != 0) {
      longest = route(transfer.source, transfer.source).to_mux + mux_to_write(transfer.source);
    }
    const auto [below, above] = overlaps_source(traffic, transfer, own->address);
    require(!(below && above) && !((below || above) && more_follow),
            "it overwrites its own source while it still has to read it");
    backwards = above;
  }
  const int directions =
      listeners.size() > 1 ? kBothDirections : route(transfer.source, listeners[0].tile).direction;
  for (std::int32_t done = 0, words = 0; done < transfer.words; done += words) {
    words = std::min(longest, transfer.words - done);
    if (own != listeners.end() && collides_with_own_send(transfer.source, words)) words /= 2;
    const std::int32_t first = backwards ? transfer.words - done - words : done;
    const Address offset = first * kWordBytes;
    messages.list.push_back({transfer.source, static_cast<std::uint8_t>(directions),
                             own != listeners.end(), false, transfer.address + offset, words,
                             transfer.drift,
                             elements_read(traffic, transfer, offset, words * kWordBytes),
                             static_cast<std::uint32_t>(messages.destinations.size()),
                             static_cast<std::uint32_t>(listeners.size())});
    for (const Destination& to : listeners)
      messages.destinations.push_back({to.tile, to.address + offset});
  }
}

bool can_pair(const Message& message, const Messages& messages, const Traffic& traffic, int tiles) {
  constexpr Address kItemBytes = 2 * kWordBytes;

  const auto listeners = messages.destinations_of(message);
  if (message.words < kShortestPaired || message.words % 2 != 0 ||
      message.address % kItemBytes != 0 || listeners.size() % 2 != 0 ||
      static_cast<int>(partner_of(message.source)) >= tiles) {
    return false;
  }
  for (std::size_t i = 0; i < listeners.size(); ++i) {
    const auto [tile, address] = listeners[i];
    // At these lengths, the pair mux would close just as the format or the pointer is set.
    const Time items_past_mux = message.words / 2 - mux_to_write(tile);
    if (listeners[i ^ 1].tile != partner_of(tile) || address % kItemBytes != 0 ||
        std::abs(items_past_mux) == 1)
      return false;
    // A sender that listens too must not write where it reads, and its controls must clear its
    // send.
    if (tile == message.source &&
        ((elements_of(address, message.words * kWordBytes) & message.reads) != 0 ||
         message.words < kShortestPairedLoopback))
      return false;
  }
  return message.drift == Transfer::kStationary ||
         std::ranges::all_of(traffic.drifts[message.drift],
                             [](std::int32_t moved) { return moved % kItemBytes == 0; });
}

}  // namespace

Messages make_messages(const Traffic& traffic, int tiles) {
  Messages messages;
  messages.list.reserve(traffic.transfers.size());
  messages.destinations.reserve(traffic.destinations.size());
  std::vector<Destination> waiting;
  std::vector<Destination> listeners;
  for (std::size_t i = 0; i < traffic.transfers.size(); ++i) {
    const Transfer& transfer = traffic.transfers[i];
    const auto all = traffic.destinations_of(transfer);
    waiting.assign(all.begin(), all.end());
    if (!std::ranges::is_sorted(waiting, {}, &Destination::tile))
      std::ranges::stable_sort(waiting, {}, &Destination::tile);
    // A tile that is named several times hears one send for each.
    while (!waiting.empty()) {
      listeners.clear();
      std::erase_if(waiting, [&](const Destination& to) {
        const bool first = listeners.empty() || listeners.back().tile != to.tile;
        if (first) listeners.push_back(to);
        return first;
      });
      in_context([&] { return fmt::format("phase {}, transfer {}", traffic.phase, i); },
                 [&] { add_send(traffic, transfer, listeners, !waiting.empty(), messages); });
    }
  }
  for (Message& message : messages.list)
    message.pairable = can_pair(message, messages, traffic, tiles);
  return messages;
}

}  // namespace tw::ipu::exchange
