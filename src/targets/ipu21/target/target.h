#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "support/tensor.h"

/// The Graphcore IPU21. Its figures come from the ipu-stack project; see docs/machine.md.
namespace tw::ipu {

using Cycles = std::int64_t;
using Address = std::uint32_t;
/// Files and programs number tiles logically. Only topology.h knows physical numbers.
enum class Tile : std::uint16_t {};

inline constexpr int kChipTiles = 1472;
inline constexpr int kFewestTiles = 16;
/// So many C600 cards can be joined in a line.
inline constexpr int kMostChips = 8;
inline constexpr int kWordBytes = 4;
inline constexpr std::int64_t kIpu21TileBytes = 638'976;

// Each tile's SRAM: an executable region of small elements, then interleaved pairs of them.
inline constexpr Address kSramStart = 0x4C000;
inline constexpr Address kInterleavedStart = 0x80000;
/// Exchange words hold 18 bits of word address, so no machine's SRAM can end later.
inline constexpr Address kAddressLimit = kWordBytes << 18;
inline constexpr Address kElementBytes = 0x4000;
inline constexpr Address kMostTileBytes = kAddressLimit - kSramStart;

// Reserved: the first element, two for the host window and three for code at the bottom; stacks,
// host descriptors and the tail that the loader cannot fill at the top.
inline constexpr Address kRowsStart = kSramStart + 6 * kElementBytes;
inline constexpr Address kReservedAtTop = 10'368;
inline constexpr Address kReservedBytes = kRowsStart - kSramStart + kReservedAtTop;

/// Instruction fetch reads this many bytes past a row.
inline constexpr Address kFetchAhead = 64;
inline constexpr Address kRowAlignment = 8;

inline constexpr std::int64_t kMostRowBytes = kInterleavedStart - kRowsStart - kFetchAhead;

/// Kernels that another machine would speed up together. Packages store these numbers: append only.
enum class Family : std::uint8_t { kGemm, kPointwise, kNorm, kSoftmax, kSum, kCast, kCopy };
inline constexpr int kFamilyCount = static_cast<int>(Family::kCopy) + 1;

/// A kernel call, as `tilewright cost` and machine files describe one.
struct KernelShape {
  std::string kernel;
  DType dtype = DType::kF16;
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t inner = 1;   // Or the number of partials.
  std::int64_t window = 1;  // The side of a convolution's or a pool's.

  bool operator==(const KernelShape&) const = default;
};

struct MeasuredCost {
  KernelShape shape;
  Cycles cycles = 0;

  bool operator==(const MeasuredCost&) const = default;
};

/// The numbers in which a machine may differ from the IPU21, whose own are the defaults.
struct Machine {
  /// All of a tile's SRAM. It is the interleaved region that grows or shrinks.
  std::int64_t tile_bytes = kIpu21TileBytes;
  double clock_hz = 1.5e9;
  /// Sync and row entry, for each exchange phase. Measured as 229 to 295.
  Cycles barrier_cycles = 265;
  /// For each family, how many times as fast as the IPU21's its kernels run.
  std::array<double, kFamilyCount> speeds{1, 1, 1, 1, 1, 1, 1};
  /// In either direction. Derived from one inference that ipu-stack timed with its transfers.
  double host_bytes_per_second = 5e9;
  /// From a chip to its neighbour. Measured between two IPUs of an M2000, and not of C600s.
  double link_bytes_per_second = 26.5e9;
  /// Of one hop. Assumed: nobody has published it.
  Cycles link_latency_cycles = 1500;
  /// How many times as fast as the IPU21's the exchange within a chip runs its rows.
  double fabric_speed = 1;
  /// The user's own measurements, which overrule the formulas near their shapes.
  std::vector<MeasuredCost> kernels = {};

  bool operator==(const Machine&) const = default;
  bool is_hypothetical() const { return *this != Machine(); }

  /// What a row of that length takes.
  Cycles on_fabric(Cycles length) const {
    return std::llround(static_cast<double>(length) / fabric_speed);
  }

  Address sram_end() const { return kSramStart + static_cast<Address>(tile_bytes); }
  Address tensors_end() const { return sram_end() - kReservedAtTop; }
  /// For tensors and rows.
  std::int64_t usable_bytes() const { return tile_bytes - kReservedBytes; }
  bool in_sram(std::int64_t address, std::int64_t bytes) const {
    return address >= kSramStart && bytes >= 0 && address + bytes <= sram_end();
  }
};
inline const Machine kIpu21;

/// A machine, and the part of each chip that a program may use.
struct Target {
  int tiles = kChipTiles;
  Machine machine = {};
};

/// The unit of memory contention that holds an SRAM address. An interleaved pair counts as one.
constexpr int element_of(Address address) {
  constexpr Address kExecutableElements = (kInterleavedStart - kSramStart) / kElementBytes;
  return static_cast<int>(address < kInterleavedStart
                              ? (address - kSramStart) / kElementBytes
                              : kExecutableElements +
                                    (address - kInterleavedStart) / (2 * kElementBytes));
}

constexpr Address element_bytes(Address address) {
  return address < kInterleavedStart ? kElementBytes : 2 * kElementBytes;
}
constexpr Address element_start(Address address) { return address & ~(element_bytes(address) - 1); }
constexpr Address element_end(Address address) {
  return element_start(address) + element_bytes(address);
}

/// One bit for each element.
using ElementSet = std::uint32_t;
static_assert(element_of(kAddressLimit - 1) < 31);

/// The elements that a range of one or more bytes touches.
constexpr ElementSet elements_of(Address address, Address bytes) {
  return (2U << element_of(address + bytes - 1)) - (1U << element_of(address));
}

}  // namespace tw::ipu
