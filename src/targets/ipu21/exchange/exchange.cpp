#include "targets/ipu21/exchange/exchange.h"

#include <fmt/format.h>
#include <fmt/ostream.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "support/parallel.h"
#include "targets/ipu21/exchange/kernel_cycles.h"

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

/// The most words that any tile sends, or receives. Paired mode can halve that, at best.
std::int64_t busiest_lane(const Traffic& traffic, int tiles) {
  std::vector<std::int64_t> lanes(std::size_t{2} * tiles);
  for (const Transfer& transfer : traffic.transfers) {
    lanes[index_of(transfer.source)] += transfer.words;
    for (const Destination& to : traffic.destinations_of(transfer))
      lanes[tiles + index_of(to.tile)] += transfer.words;
  }
  return std::ranges::max(lanes);
}

/// For each exchange step, in a Repeat for each iteration.
std::vector<Arrivals> find_arrivals(const low::Program& program,
                                    const place::Placement& placement) {
  std::vector<Arrivals> arrivals(program.steps.size());
  std::vector<Cycles> worked(program.target.tiles);
  const KernelCycles kernels(program, placement);
  for_each_execution(program.loops, program.steps.size(), [&](std::uint32_t step, int iteration) {
    const low::TileCycles& cycles = kernels.of(step, iteration);
    if (cycles.empty())
      arrivals[step].push_back(std::exchange(worked, std::vector<Cycles>(worked.size())));
    for (std::size_t tile = 0; tile < cycles.size(); ++tile) worked[tile] += cycles[tile];
  });
  return arrivals;
}

}  // namespace

Schedule schedule(const low::Program& program, const place::Placement& placement,
                  const Options& options, const Borrowed& borrowed) {
  const std::vector<Arrivals> arrivals = find_arrivals(program, placement);
  std::vector<std::vector<ScheduledPhase>> by_step(program.steps.size());
  std::int64_t most_runs = 1;
  for (const Arrivals& runs : arrivals) most_runs = std::max(most_runs, std::ssize(runs));
  // The largest phases go first, so that no thread is left with one at the end.
  std::vector<std::uint32_t> order(by_step.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::uint32_t step) {
    const auto* exchange = std::get_if<low::Exchange>(&program.steps[step].work);
    return exchange ? exchange->transfers.size() : 0;
  });
  parallel_for(std::ssize(order), [&](std::int64_t i) {
    const std::uint32_t step = order[i];
    Options own = options;  // A phase that runs seldom gets less of the effort.
    own.effort = options.effort * std::ssize(arrivals[step]) / most_runs;
    const auto* exchange = std::get_if<low::Exchange>(&program.steps[step].work);
    if (const auto lent = borrowed.find(step); lent != borrowed.end())
      by_step[step].assign(lent->second.begin(), lent->second.end());
    else if (exchange)
      by_step[step] = schedule_phase(with_addresses(*exchange, program, placement), arrivals[step],
                                     program.target.machine, own, true);
  });

  Schedule result{{}, {}, std::vector<RowStore>(program.target.tiles)};
  for (std::uint32_t step = 0; step < by_step.size(); ++step) {
    for (ScheduledPhase& phase : by_step[step]) {
      phase.traffic.phase = result.phases.size();
      result.phases.push_back(std::move(phase));
      result.steps.push_back(step);
    }
  }
  parallel_for(program.target.tiles, [&](std::int64_t tile) {
    std::vector<const Row*> rows;
    rows.reserve(result.phases.size());
    for (const ScheduledPhase& phase : result.phases) rows.push_back(&phase.rows[tile]);
    // Sharing costs patches, so it waits until no more elements can be had for rows.
    const bool capped = !placement.could_spare_element[tile];
    result.stores[tile] =
        store_rows(rows, capped ? std::int64_t{placement.rows_end[tile]} - kRowsStart -
                                      kFetchAhead - program.extra_code_bytes[tile]
                                : kMaxElements);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      Row& row = result.phases[i].rows[tile];
      row.patcher = options.rules.patcher_for(
          std::ssize(row.patches) + std::ssize(result.stores[tile].uses[i].sharing_patches));
    }
  });
  return result;
}

std::vector<std::int64_t> row_bytes(const Schedule& schedule) {
  std::vector<std::int64_t> bytes;
  bytes.reserve(schedule.stores.size());
  for (const RowStore& store : schedule.stores) bytes.push_back(store.bytes);
  return bytes;
}

void verify(const Schedule& schedule, const low::Program& program) {
  const int tiles = program.target.tiles;
  for (const auto& [traffic, rows, horizon] : schedule.phases) {
    invariant(
        std::ssize(rows) == tiles && 2 * std::int64_t{horizon} >= busiest_lane(traffic, tiles),
        "phase {} lacks rows, or is shorter than its payload", traffic.phase);
    for (const Transfer& transfer : traffic.transfers) {
      const Row& row = rows[index_of(transfer.source)];
      invariant(row.active() && (transfer.drift == Transfer::kStationary || !row.patches.empty() ||
                                 row.m6.size() > 1),
                "phase {}: tile {} does not send, or does not follow its weights", traffic.phase,
                index_of(transfer.source));
    }
    for (const Row& row : rows) {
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
  for (const auto& [traffic, rows, horizon] : schedule.phases) {
    const std::uint32_t step = schedule.steps[traffic.phase];
    fmt::print(out,
               "phase {} (step {}): {} transfers to {} destinations, busiest lane {} words, "
               "horizon {}  # {}\n",
               traffic.phase, step, traffic.transfers.size(), traffic.destinations.size(),
               busiest_lane(traffic, program.target.tiles), horizon,
               program.steps[step].origin.name);
    for (std::size_t tile = 0; tile < rows.size(); ++tile) {
      const Row& row = rows[tile];
      if (row.active()) fmt::print(out, "  tile {}: {:08x}\n", tile, fmt::join(row.words, " "));
      if (row.m6.size() > 1) fmt::print(out, "    moving base: {} i\n", row.m6[1] - row.m6[0]);
      for (const Patch& patch : row.patches)
        fmt::print(out, "    patch word {}: {:08x} + {} i\n", patch.offset, patch.initial,
                   patch.step);
    }
  }
}

}  // namespace tw::ipu::exchange
