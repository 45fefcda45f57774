#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "targets/ipu21/package/problem.h"
#include "targets/ipu21/target/topology.h"

namespace tw::ipu::exchange {

/// Words that leave in one uninterrupted send, and that no tile receives twice.
struct Message {
  Tile source;
  std::uint8_t directions;
  bool loops_back;  // The sender is among the listeners.
  bool pairable;    // It could go as 64-bit items, and is long enough to gain by that.
  Address address;
  std::int32_t words;
  std::int32_t drift;
  ElementSet reads;  // In any iteration.
  std::uint32_t first_destination;
  std::uint32_t destination_count;
};

struct Messages {
  std::vector<Message> list;  // Performing them in this order does what the transfers do.
  std::vector<Destination> destinations;  // In order of tile, within a message.

  std::span<const Destination> destinations_of(const Message& message) const {
    return std::span(destinations).subspan(message.first_destination, message.destination_count);
  }
};

Messages make_messages(const Traffic& traffic, int tiles);

/// `after` touches memory that `before` touches, and one of them writes it.
struct Dependency {
  std::uint32_t before;
  std::uint32_t after;
  bool reads_result;  // `after` sends on what `before` delivers.

  auto operator<=>(const Dependency&) const = default;
};

/// In order of `before`.
std::vector<Dependency> find_dependencies(const Messages& messages, const Traffic& traffic,
                                          int tiles);

}  // namespace tw::ipu::exchange
