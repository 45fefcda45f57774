#include "ipu/exchange/exchange.h"

#include <fmt/format.h>
#include <fmt/ostream.h>

#include <algorithm>

#include "support/parallel.h"

namespace tw::ipu::exchange {
namespace {

Traffic with_addresses(const low::Exchange& exchange, const low::Program& program,
                       const place::Placement& placement) {
  Traffic traffic;
  traffic.destinations.reserve(exchange.destinations.size());
  for (const low::Ref& to : exchange.destinations) {
    traffic.destinations.push_back(
        {program.buffers[to.buffer].tile, placement.addresses[to.buffer] + to.offset});
  }
  for (const low::Transfer& t : exchange.transfers) {
    const low::Buffer& source = program.buffers[t.source.buffer];
    std::vector<std::int32_t> drift(source.layers > 1 ? source.layers : 0);
    for (int layer = 0; layer < std::ssize(drift); ++layer)
      drift[layer] = static_cast<std::int32_t>(layer * source.layer_stride());
    traffic.iterations = std::max(traffic.iterations, source.layers);
    traffic.transfers.push_back({source.tile, false,
                                 placement.addresses[t.source.buffer] + t.source.offset, t.words,
                                 traffic.intern(drift), t.first_destination, t.destination_count});
  }
  return traffic;
}

/// The most words that any tile sends, or receives. No schedule is shorter.
std::int64_t busiest_lane(const Traffic& traffic, int tiles) {
  std::vector<std::int64_t> lanes(std::size_t{2} * tiles);
  for (const Transfer& transfer : traffic.transfers) {
    lanes[index_of(transfer.source)] += transfer.words;
    for (const Destination& to : traffic.destinations_of(transfer))
      lanes[tiles + index_of(to.tile)] += transfer.words;
  }
  return std::ranges::max(lanes);
}

}  // namespace

Schedule schedule(const low::Program& program, const place::Placement& placement) {
  Schedule result;
  for (std::uint32_t step = 0; step < program.steps.size(); ++step) {
    if (std::holds_alternative<low::Exchange>(program.steps[step].work))
      result.phases.push_back({step, {}, {}});
  }
  parallel_for(std::ssize(result.phases), [&](std::int64_t number) {
    Schedule::Phase& phase = result.phases[number];
    phase.traffic =
        with_addresses(std::get<low::Exchange>(program.steps[phase.step].work), program, placement);
    phase.traffic.phase = number;
    phase.scheduled = schedule_phase(phase.traffic, program.target.tiles);
  });
  return result;
}

std::int64_t stored_bytes(const Row& row) {
  return row.active() ? round_up(std::ssize(row.words) * kWordBytes, kRowAlignment) : 0;
}

std::vector<std::int64_t> row_bytes(const Schedule& schedule, int tiles) {
  std::vector<std::int64_t> bytes(tiles);
  for (const Schedule::Phase& phase : schedule.phases) {
    for (int tile = 0; tile < tiles; ++tile)
      bytes[tile] += stored_bytes(phase.scheduled.rows[tile]);
  }
  return bytes;
}

void verify(const Schedule& schedule, const low::Program& program) {
  const int tiles = program.target.tiles;
  for (const auto& [step, traffic, scheduled] : schedule.phases) {
    invariant(
        std::ssize(scheduled.rows) == tiles && scheduled.horizon >= busiest_lane(traffic, tiles),
        "phase {} lacks rows, or is shorter than its payload", traffic.phase);
    for (const Transfer& transfer : traffic.transfers) {
      const Row& row = scheduled.rows[index_of(transfer.source)];
      invariant(row.active() && (transfer.drift == Transfer::kStationary || !row.patches.empty()),
                "phase {}: tile {} does not send, or does not follow its weights", traffic.phase,
                index_of(transfer.source));
    }
    for (const Row& row : scheduled.rows) {
      invariant(!row.words.empty() && row.words.back() == isa::kReturn,
                "phase {}: a row does not return", traffic.phase);
      for (const Patch& patch : row.patches) {
        invariant(patch.offset < row.words.size() && row.words[patch.offset] == patch.initial &&
                      patch.values.empty(),
                  "phase {}: a patch does not match its word", traffic.phase);
      }
    }
  }
}

void print(std::ostream& out, const Schedule& schedule, const low::Program& program) {
  for (const auto& [step, traffic, scheduled] : schedule.phases) {
    fmt::print(out,
               "phase {} (step {}): {} transfers to {} destinations, busiest lane {} words, "
               "horizon {}  # {}\n",
               traffic.phase, step, traffic.transfers.size(), traffic.destinations.size(),
               busiest_lane(traffic, program.target.tiles), scheduled.horizon,
               program.steps[step].origin.name);
    for (std::size_t tile = 0; tile < scheduled.rows.size(); ++tile) {
      const Row& row = scheduled.rows[tile];
      if (row.active()) fmt::print(out, "  tile {}: {:08x}\n", tile, fmt::join(row.words, " "));
      for (const Patch& patch : row.patches)
        fmt::print(out, "    patch word {}: {:08x} + {} i\n", patch.offset, patch.initial,
                   patch.step);
    }
  }
}

}  // namespace tw::ipu::exchange
