#include "targets/ipu21/sim/sram.h"

#include <algorithm>
#include <new>

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) static_cast<void>(0)
#endif

namespace tw::ipu::sim {
namespace {

constexpr std::byte kBothHalves{3};

std::byte half_bit(Address address) { return std::byte{1} << (address / 2 % 2); }

}  // namespace

Sram::Block Sram::allocate(const Target& target, std::size_t scale) {
  // calloc, so that the pages of memory that a program never uses are never touched.
  Block block(static_cast<std::byte*>(std::calloc(target.tiles, kTileStride / scale)));
  if (!block) throw std::bad_alloc();
  for (int tile = 0; tile < target.tiles; ++tile)
    ASAN_POISON_MEMORY_REGION(
        block.get() + (tile * kTileStride + target.machine.tile_bytes) / scale, kGapBytes / scale);
  return block;
}

Sram::Sram(const Target& target)
    : tensors_end_(target.machine.tensors_end()),
      data_(allocate(target, 1)),
      marks_(allocate(target, kWordBytes)) {}

void Sram::mark_written(Tile tile, Address address, std::int64_t bytes) {
  const Address end = address + bytes;
  if (address % kWordBytes != 0) {
    *marks(tile, address) |= half_bit(address);
    address += 2;
  }
  std::fill(marks(tile, address), marks(tile, end), kBothHalves);
  if (end % kWordBytes != 0) *marks(tile, end) |= half_bit(end - 2);
}

std::optional<Address> Sram::first_unwritten(Tile tile, Address address, std::int64_t bytes) const {
  const Address end = address + bytes;
  std::byte all = kBothHalves;
  for (const std::byte *mark = marks(tile, address), *last = marks(tile, end); mark < last; ++mark)
    all &= *mark;
  // Where every whole word is written, only a final half word is left to look at.
  for (Address at = all == kBothHalves ? std::max(address, end & ~3U) : address; at < end;
       at += 2) {
    if ((*marks(tile, at) & half_bit(at)) == std::byte{0}) return at;
  }
  return {};
}

void Sram::forget_writes(Tile tile) {
  std::fill(marks(tile, kRowsStart), marks(tile, tensors_end_), std::byte{0});
}

void Sram::copy_local(Tile tile, Address from, Address to, std::int64_t bytes) {
  std::memmove(at(tile, to), at(tile, from), bytes);
  if ((from | to | bytes) % kWordBytes == 0) {
    std::memmove(marks(tile, to), marks(tile, from), bytes / kWordBytes);
    return;
  }
  for (Address i = 0; i < bytes; i += 2) {
    const bool written = (*marks(tile, from + i) & half_bit(from + i)) != std::byte{0};
    std::byte& mark = *marks(tile, to + i);
    mark = written ? mark | half_bit(to + i) : mark & ~half_bit(to + i);
  }
}

}  // namespace tw::ipu::sim
