#include "targets/ipu21/sim/check_rows.h"

#include <algorithm>
#include <numeric>

#include "support/error.h"
#include "support/parallel.h"
#include "targets/ipu21/sim/fabric.h"

namespace tw::ipu::sim {
namespace {

constexpr std::uint32_t kTileWords = kIpu21TileBytes / kWordBytes;

std::uint32_t* words_at(const Sram& sram, Tile tile, Address address) {
  return reinterpret_cast<std::uint32_t*>(sram.at(tile, address));
}

/// Sets each word to a number that says where it started.
void label(const Sram& sram, Tile tile, Address address, Address bytes) {
  std::uint32_t* first = words_at(sram, tile, address);
  std::iota(first, first + bytes / kWordBytes,
            index_of(tile) * kTileWords + (address - kSramStart) / kWordBytes);
}

std::string describe(std::uint32_t word) {
  return fmt::format("tile {} address {:#x}", word / kTileWords,
                     kSramStart + word % kTileWords * kWordBytes);
}

/// Labels all that the transfers touch, and marks their destinations as written.
void prepare(const Traffic& traffic, int iteration, Sram& sram) {
  for (const Transfer& t : traffic.transfers) {
    const Address bytes = t.words * kWordBytes;
    label(sram, t.source, traffic.source_address(t, iteration), bytes);
    for (const Destination& to : traffic.destinations_of(t)) {
      label(sram, to.tile, to.address, bytes);
      sram.mark_written(to.tile, to.address, bytes);
    }
  }
}

void copy_in_order(const Traffic& traffic, int iteration, const Sram& sram) {
  std::vector<std::uint32_t> payload;
  for (const Transfer& t : traffic.transfers) {
    const std::uint32_t* from = words_at(sram, t.source, traffic.source_address(t, iteration));
    payload.assign(from, from + t.words);
    for (const Destination& to : traffic.destinations_of(t))
      std::ranges::copy(payload, words_at(sram, to.tile, to.address));
  }
}

void compare(const Traffic& traffic, const std::string& phase, const Sram& wanted,
             const Sram& found) {
  parallel_for(std::ssize(traffic.transfers), [&](std::int64_t i) {
    const Transfer& t = traffic.transfers[i];
    for (const Destination& to : traffic.destinations_of(t)) {
      const std::uint32_t* first = words_at(wanted, to.tile, to.address);
      const auto [want, got] =
          std::mismatch(first, first + t.words, words_at(found, to.tile, to.address));
      if (want == first + t.words) continue;
      fail("tile {}, {}: address {:#x} should hold the word from {}, but holds the one from {}",
           index_of(to.tile), phase, to.address + (want - first) * kWordBytes, describe(*want),
           describe(*got));
    }
  });
}

}  // namespace

Time check_rows(const Traffic& traffic, const PhaseRows& rows) {
  const int tiles = static_cast<int>(rows.size());
  Sram wanted({tiles});
  Sram found({tiles});
  Fabric fabric({tiles});
  std::vector<std::vector<isa::Word>> words(tiles);
  std::vector<std::vector<Address>> pointers(tiles);
  for (int iteration = 0; iteration < traffic.iterations; ++iteration) {
    const std::string phase = traffic.iterations == 1
                                  ? fmt::format("phase {}", traffic.phase)
                                  : fmt::format("phase {}, iteration {}", traffic.phase, iteration);
    prepare(traffic, iteration, wanted);
    prepare(traffic, iteration, found);
    const auto row_of = [&](Tile tile) -> RowEntry {
      const Row& row = rows[index_of(tile)];
      std::vector<isa::Word>& patched = words[index_of(tile)] = row.words;
      apply_patches(row.patches, iteration, patched);
      return {patched, row.patches, row.incoming_base,
              row.outgoing_base[iteration % row.outgoing_base.size()],
              row.m6[iteration % row.m6.size()]};
    };
    fabric.execute(phase, row_of, [&](Tile tile) {
      // Rows may read more than the problem names.
      for (const Stream& s : fabric.effects(tile).streams) label(found, tile, s.address, s.bytes());
      std::vector<Address> targets;
      for (const Write& w : fabric.writes(tile)) {
        const auto stray = wanted.first_unwritten(tile, w.to, w.bytes());
        require(!stray, "a write to {:#x}, which is no destination", stray.value_or(0));
        targets.push_back(w.to);
      }
      require(iteration == 0 || targets == pointers[index_of(tile)],
              "its destinations differ between iterations");
      pointers[index_of(tile)] = std::move(targets);
    });
    fabric.deliver(found);
    copy_in_order(traffic, iteration, wanted);
    compare(traffic, phase, wanted, found);
  }
  return fabric.horizon();
}

}  // namespace tw::ipu::sim
