#include "targets/ipu21/low/patches.h"

#include <algorithm>

#include "targets/ipu21/target/topology.h"

namespace tw::ipu::low {
namespace {

std::int32_t multicast_words_in(const Endpoint& tile) {
  return tile.multicast.words_in + tile.pairable.words_in;
}

/// How many sendpicps fall in a tile's sends of weights. One is needed where the mux turns to a new
/// sender just as an earlier fragment reaches memory, with no gap in which to set its pointer
/// sooner.
std::int64_t restarts(std::size_t tile, const Endpoint& all, std::span<const MovingWeight> weights,
                      bool mixed, std::int32_t longest_multicasts) {
  // Grouped multicasts go in step, so only unicasts can be heard during those of weights.
  const auto overlapping = [&](const Endpoint& e) { return mixed ? e.total() : e.unicast; };
  Lanes heard = overlapping(all);
  std::int64_t words_out = 0;
  for (const MovingWeight& weight : weights) {
    const Lanes own = overlapping(weight.load[tile]);
    heard += {.words_in = -own.words_in, .receives = -own.receives, .senders = -own.senders};
    words_out += weight.load[tile].total().words_out;
  }
  if (heard.receives == 0 ||
      mux_to_write(static_cast<Tile>(tile)) % (heard.words_in / heard.receives) != 0)
    return 0;
  // They start once the tile has its own multicasts, while others still wait for theirs.
  if (!mixed && longest_multicasts > 0)
    words_out -= words_out * multicast_words_in(all) / longest_multicasts;
  const std::int64_t turns = mixed ? heard.receives : heard.senders;
  return std::min(turns, turns * words_out / heard.words_in);
}

}  // namespace

std::vector<MovingSends> moving_sends_of(const Program& program, const Exchange& exchange) {
  std::vector<MovingSends> sends;
  for (const Transfer& transfer : exchange.transfers) {
    const Buffer& source = program.buffers[transfer.source.buffer];
    if (source.layers == 1) continue;
    sends.resize(program.target.tiles);
    MovingSends& own = sends[index_of(source.tile)];
    own = {own.count + 1, static_cast<std::int32_t>(source.layer_stride())};
  }
  return sends;
}

TileCycles patching_before(const Load& load, std::span<const MovingWeight> weights,
                           const RowRules& rules) {
  if (weights.empty()) return {};
  const std::int32_t longest_multicasts =
      multicast_words_in(std::ranges::max(load, {}, multicast_words_in));
  TileCycles cycles(load.size());
  for (std::size_t tile = 0; tile < cycles.size(); ++tile) {
    std::int64_t moving = 0;
    std::int64_t on_base = 0;  // A base follows one step.
    for (const MovingWeight& weight : weights) {
      moving += weight.sends[tile].count;
      std::int64_t in_step = 0;
      for (const MovingWeight& other : weights)
        in_step += other.sends[tile].step == weight.sends[tile].step ? other.sends[tile].count : 0;
      on_base = std::max(on_base, in_step);
    }
    const std::int64_t patched =
        moving +
        restarts(tile, load[tile], weights, rules.order == Ordering::kMixed, longest_multicasts);
    const std::int64_t words = rules.relocation == Relocation::kPatch ? patched
                               : rules.relocation == Relocation::kBase
                                   ? std::min(patched, load[tile].total().sends - on_base)
                                   : moving - on_base;
    cycles[tile] = static_cast<std::int32_t>(patch_cycles(rules.patcher_for(words), words));
  }
  return cycles;
}

}  // namespace tw::ipu::low
