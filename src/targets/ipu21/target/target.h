#pragma once

#include <cstdint>

/// The Graphcore IPU21. Its figures come from the ipu-stack project; see docs/machine.md.
namespace tw::ipu {

using Cycles = std::int64_t;
using Address = std::uint32_t;
/// Files and programs number tiles logically. Only topology.h knows physical numbers.
enum class Tile : std::uint16_t {};

inline constexpr int kChipTiles = 1472;
inline constexpr int kFewestTiles = 16;
inline constexpr double kClockHz = 1.5e9;
inline constexpr int kWordBytes = 4;

// Each tile's SRAM: an executable region of small elements, then interleaved pairs of them.
inline constexpr Address kSramStart = 0x4C000;
inline constexpr Address kInterleavedStart = 0x80000;
inline constexpr Address kSramEnd = 0xE8000;
inline constexpr Address kElementBytes = 0x4000;
inline constexpr Address kSramBytes = kSramEnd - kSramStart;

// Reserved: the first element, two for the host window and three for code at the bottom; stacks,
// host descriptors and the tail that the loader cannot fill at the top.
inline constexpr Address kRowsStart = kSramStart + 6 * kElementBytes;
inline constexpr Address kTensorsEnd = kSramEnd - 10'368;
inline constexpr Address kUsableBytes = kTensorsEnd - kRowsStart;
inline constexpr Address kReservedBytes = kSramBytes - kUsableBytes;
/// Instruction fetch reads this many bytes past a row.
inline constexpr Address kFetchAhead = 64;
inline constexpr Address kRowAlignment = 8;

inline constexpr std::int64_t kMostRowBytes = kInterleavedStart - kRowsStart - kFetchAhead;

/// The part of the chip that a program may use.
struct Target {
  int tiles = kChipTiles;
};

constexpr bool in_sram(std::int64_t address, std::int64_t bytes) {
  return address >= kSramStart && bytes >= 0 && address + bytes <= kSramEnd;
}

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
static_assert(element_of(kSramEnd - 1) < 31);

/// The elements that a range of one or more bytes touches.
constexpr ElementSet elements_of(Address address, Address bytes) {
  return (2U << element_of(address + bytes - 1)) - (1U << element_of(address));
}

}  // namespace tw::ipu
