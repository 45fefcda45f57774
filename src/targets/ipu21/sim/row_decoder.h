#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "targets/ipu21/package/problem.h"
#include "targets/ipu21/target/instructions.h"

namespace tw::ipu::sim {

/// A row as a tile finds it on entry.
struct RowEntry {
  std::span<const isa::Word> words;  // Patched already. Empty for a tile that sits the phase out.
  std::span<const Patch> patches;
  Address incoming_base = 0;
  Address outgoing_base = 0;
  Address m6 = 0;
};

/// Items that leave from consecutive addresses in slots [start, end).
struct Stream {
  Time start;
  Time end;
  Address address;
  std::uint8_t item_bytes;
  std::uint8_t directions;

  Address bytes() const { return (end - start) * item_bytes; }
};

/// A register takes `value` from `time` on.
struct Setting {
  Time time;
  std::uint32_t value;
};

struct PointerSetting {
  static constexpr Address kUndefined = 0;
  Time time;
  Address address;
  bool by_sendpicp;
};

/// All that a row does, in time order.
struct RowEffects {
  Time end = 0;
  std::vector<Stream> streams;
  std::vector<Setting> mux;
  std::vector<Setting> pair_mux;
  std::vector<Setting> format;
  std::vector<PointerSetting> pointer;
};

/// Executes a row's instructions. Throws Error, naming the word, for one that faults the tile.
void decode_row(const RowEntry& row, const Machine& machine, RowEffects& effects);

/// Rewrites the patched words of a row for an iteration. Throws Error if a patch would change more
/// than an address.
void apply_patches(std::span<const Patch> patches, int iteration, std::span<isa::Word> words);

}  // namespace tw::ipu::sim
