#include <algorithm>

#include "ipu/low/low.h"
#include "ipu/target/timeline.h"

namespace tw::ipu::low {
namespace {

/// One tile's part in a phase.
struct Endpoint {
  std::int64_t words_out = 0;
  std::int64_t words_in = 0;
  std::int64_t sends = 0;
  std::int64_t receives = 0;
  std::int64_t senders = 0;
  int last_sender = -1;

  /// A pointer for each message and a mux for each sender, one instruction at a time.
  std::int64_t instructions() const { return sends + receives + senders; }
};

/// Relies on the transfers being in order of their source.
std::vector<Endpoint> endpoints(const Program& program, const Exchange& exchange) {
  std::vector<Endpoint> tiles(program.target.tiles);
  for (const Transfer& transfer : exchange.transfers) {
    const Buffer& source = program.buffers[transfer.source.buffer];
    Endpoint& sender = tiles[index_of(source.tile)];
    sender.words_out += transfer.words;
    ++sender.sends;
    for (const Ref& to : exchange.destinations_of(transfer)) {
      Endpoint& receiver = tiles[index_of(program.buffers[to.buffer].tile)];
      receiver.words_in += transfer.words;
      ++receiver.receives;
      if (receiver.last_sender != static_cast<int>(source.tile)) ++receiver.senders;
      receiver.last_sender = static_cast<int>(source.tile);
    }
  }
  return tiles;
}

}  // namespace

Cycles estimate_cycles(const Program& program) {
  Timeline timeline(program.target.tiles);
  std::vector<std::vector<Endpoint>> phases(program.steps.size());
  for_each_execution(program.loops, program.steps.size(), [&](std::uint32_t step, int iteration) {
    if (const auto* compute = std::get_if<Compute>(&program.steps[step].work)) {
      for (const Call& entry : compute->calls) timeline.compute(entry.tile, price(entry.call));
      return;
    }
    if (iteration == 0)
      phases[step] = endpoints(program, std::get<Exchange>(program.steps[step].work));
    timeline.exchange([&](Tile tile) {
      const Endpoint& e = phases[step][index_of(tile)];
      return std::max({e.words_out, e.words_in, e.instructions()}) + cycles::kTypicalFlight;
    });
  });
  return std::move(timeline).finish().total;
}

std::vector<std::int64_t> estimate_row_bytes(const Program& program) {
  std::vector<std::int64_t> bytes(program.target.tiles);
  for (const Step& step : program.steps) {
    const auto* exchange = std::get_if<Exchange>(&step.work);
    if (!exchange) continue;
    const auto tiles = endpoints(program, *exchange);
    for (std::size_t tile = 0; tile < tiles.size(); ++tile) {
      // Besides its instructions, a row has delays, neutral mux settings, an end and a return.
      const Endpoint& e = tiles[tile];
      if (e.instructions() > 0)
        bytes[tile] += kWordBytes * (4 + e.instructions() + e.sends / 2 + 3 * e.senders / 2);
    }
  }
  return bytes;
}

}  // namespace tw::ipu::low
