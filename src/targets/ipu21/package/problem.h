#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "targets/ipu21/target/cost.h"
#include "targets/ipu21/target/instructions.h"
#include "targets/ipu21/target/target.h"

namespace tw::ipu {

struct Destination {
  Tile tile;
  Address address;
};

struct Transfer {
  static constexpr std::int32_t kStationary = -1;

  Tile source{};
  bool paired = false;  // A hint: the scheduler may use either width.
  Address address = 0;  // In the first iteration.
  std::int32_t words = 0;
  std::int32_t drift = kStationary;  // An index into Traffic::drifts.
  std::uint32_t first_destination = 0;
  std::uint32_t destination_count = 0;
};

/// What one exchange phase must do: leave the memory that copying in list order would.
struct Traffic {
  std::uint32_t phase = 0;
  int iterations = 1;
  std::vector<Transfer> transfers;
  std::vector<Destination> destinations;
  /// How many bytes a moving source has moved, in each iteration of a Repeat.
  std::vector<std::vector<std::int32_t>> drifts;

  std::span<const Destination> destinations_of(const Transfer& transfer) const {
    return std::span(destinations).subspan(transfer.first_destination, transfer.destination_count);
  }
  Address source_address(const Transfer& transfer, int iteration) const {
    return transfer.address +
           (transfer.drift == Transfer::kStationary ? 0 : drifts[transfer.drift][iteration]);
  }
  /// The index of `drift` in `drifts`, to which it is added if new; kStationary if it is all zero.
  std::int32_t intern(const std::vector<std::int32_t>& drift);
};

struct Problem {
  int tiles = 0;
  std::vector<Traffic> phases;
};

/// Throws Error, naming the phase and the transfer, for anything outside the tiles or their SRAM.
void check(const Traffic& traffic, const Target& target);

/// A word of a row that is rewritten before every iteration, the first included.
struct Patch {
  std::uint32_t offset = 0;
  isa::Word initial = 0;
  std::int32_t step = 0;
  std::vector<isa::Word> values = {};  // One for each iteration, if they follow no step.

  isa::Word value(int iteration) const {
    return values.empty() ? initial + static_cast<isa::Word>(step) * iteration : values[iteration];
  }
};

/// One tile's program for one phase.
struct Row {
  std::vector<isa::Word> words{isa::kReturn};
  std::vector<Patch> patches = {};
  Address incoming_base = 0;
  // One value, or one for each iteration.
  std::vector<Address> outgoing_base{0};
  std::vector<Address> m6{0};
  Patcher patcher = Patcher::kSupervisor;

  bool active() const { return words.size() > 1; }
};

/// A row for each tile.
using PhaseRows = std::vector<Row>;

}  // namespace tw::ipu
