#include <fmt/ostream.h>

#include <algorithm>

#include "support/parallel.h"
#include "targets/ipu21/place/needs.h"
#include "targets/ipu21/place/place.h"

namespace tw::ipu::place {

using low::BufferId;

void verify(const Placement& placement, const low::Program& program, const mid::Program& plan) {
  const auto needs = find_needs(program, plan);
  auto tiles = buffers_by_tile(program);
  const auto& at = placement.addresses;
  parallel_for(std::ssize(tiles), [&](std::int64_t tile) {
    std::vector<BufferId>& buffers = tiles[tile];
    std::ranges::sort(buffers, {}, [&](BufferId id) { return at[id]; });
    for (auto id = buffers.begin(); id != buffers.end(); ++id) {
      const Needs& own = needs[*id];
      invariant(at[*id] >= (own.interleaved ? kInterleavedStart : placement.rows_end[tile]) &&
                    at[*id] + own.bytes <= program.target.machine.tensors_end() &&
                    at[*id] % kPanelBytes == 0,
                "b{} at {:#x} on tile {} is misaligned or outside its region", index_of(*id),
                at[*id], tile);
      for (auto other = id + 1; other != buffers.end() && at[*other] < at[*id] + own.bytes;
           ++other) {
        invariant(!own.overlaps_in_time(needs[*other]),
                  "b{} and b{} overlap on tile {} while both are alive", index_of(*id),
                  index_of(*other), tile);
      }
      for (const BufferId other : own.apart) {
        invariant(
            (elements_of(at[*id], own.bytes) & elements_of(at[other], needs[other].bytes)) == 0,
            "b{} and b{} share an element on tile {}", index_of(*id), index_of(other), tile);
      }
    }
  });
}

void print(std::ostream& out, const Placement& placement, const low::Program& program,
           const mid::Program& plan) {
  const auto needs = find_needs(program, plan);
  auto tiles = buffers_by_tile(program);
  for (std::size_t tile = 0; tile < tiles.size(); ++tile) {
    fmt::print(out, "tile {}: rows end at {:#x}; at most {} bytes of tensors\n", tile,
               placement.rows_end[tile], placement.peak_bytes[tile]);
    std::ranges::stable_sort(tiles[tile], {}, [&](BufferId id) { return placement.addresses[id]; });
    for (const BufferId id : tiles[tile]) {
      fmt::print(out, "  {:#x} b{}: {} bytes, steps {} to {}  # {}\n", placement.addresses[id],
                 index_of(id), needs[id].bytes, needs[id].first, needs[id].last,
                 plan.values[program.buffers[id].value].name);
    }
  }
}

}  // namespace tw::ipu::place
