#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>

#include "support/ids.h"
#include "targets/ipu21/target/target.h"

namespace tw::ipu::sim {

/// Every tile's memory, and which of it has been written. Ranges are in whole half words and are
/// the caller's to check.
class Sram {
 public:
  explicit Sram(const Target& target);

  std::byte* at(Tile tile, Address address) const { return data_.get() + position(tile, address); }

  void mark_written(Tile tile, Address address, std::int64_t bytes);
  /// The first address in the range that nothing has written.
  std::optional<Address> first_unwritten(Tile tile, Address address, std::int64_t bytes) const;
  void forget_writes(Tile tile);

  /// One byte for each word, with a bit for each of its halves.
  std::byte* marks(Tile tile, Address address) const {
    return marks_.get() + position(tile, address) / kWordBytes;
  }

  /// Copies whole words between separate ranges. What was unwritten stays so.
  void copy_words(Tile from_tile, Address from, Tile to_tile, Address to, std::int64_t words) {
    // Most runs are one row of a panel. With a constant size, those copies need no call.
    constexpr std::int64_t kPanelRow = 8;
    words == kPanelRow ? copy_run(from_tile, from, to_tile, to, kPanelRow)
                       : copy_run(from_tile, from, to_tile, to, words);
  }
  /// The same within a tile, for any half words.
  void copy_local(Tile tile, Address from, Address to, std::int64_t bytes);

 private:
  void copy_run(Tile from_tile, Address from, Tile to_tile, Address to, std::int64_t words) {
    std::memcpy(at(to_tile, to), at(from_tile, from), words * kWordBytes);
    std::memcpy(marks(to_tile, to), marks(from_tile, from), words);
  }

  struct Free {
    void operator()(std::byte* bytes) const { std::free(bytes); }
  };
  using Block = std::unique_ptr<std::byte, Free>;

  /// Between tiles. Under AddressSanitizer it is poisoned, so that a run off one tile's end is
  /// seen.
  static constexpr std::size_t kGapBytes = 0x2000;
  static constexpr std::size_t kTileStride = kMostTileBytes + kGapBytes;

  /// One byte for every `scale` of SRAM.
  static Block allocate(const Target& target, std::size_t scale);
  static std::size_t position(Tile tile, Address address) {
    return index_of(tile) * kTileStride + (address - kSramStart);
  }

  Address tensors_end_;
  Block data_;
  Block marks_;
};

}  // namespace tw::ipu::sim
