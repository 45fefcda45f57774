#include "targets/ipu21/exchange/relocation.h"

#include <algorithm>

#include "support/error.h"
#include "support/parallel.h"
#include "targets/ipu21/exchange/encode_row.h"
#include "targets/ipu21/exchange/scheduler.h"

namespace tw::ipu::exchange {
namespace {

using Sequence = std::vector<ScheduledPhase>;

/// A phase is large if its deliveries are more than one part in this many of the effort.
constexpr std::int64_t kLargeShareOfEffort = 8;

bool moves(const Transfer& transfer) { return transfer.drift != Transfer::kStationary; }

Traffic part_of(const Traffic& traffic, bool moving) {
  Traffic part{traffic.phase,
               moving ? traffic.iterations : 1,
               {},
               {},
               moving ? traffic.drifts : decltype(traffic.drifts)()};
  for (const Transfer& transfer : traffic.transfers) {
    if (moves(transfer) != moving) continue;
    part.transfers.emplace_back(transfer).first_destination = part.destinations.size();
    std::ranges::copy(traffic.destinations_of(transfer), std::back_inserter(part.destinations));
  }
  return part;
}

ScheduledPhase schedule_with(Traffic traffic, int tiles, Relocation relocation,
                             const Options& options) {
  const Timetable timetable =
      make_timetable(traffic, tiles,
                     {.switch_bases = relocation == Relocation::kSwitch,
                      .pointers = options.rules.pointers.value_or(Pointers::kEarly),
                      .mixes = options.rules.order == Ordering::kMixed},
                     options.effort, options.most_attempts);
  ScheduledPhase phase{std::move(traffic), PhaseRows(tiles), timetable.horizon()};
  parallel_for(tiles, [&](std::int64_t tile) {
    Row& row = phase.rows[tile] =
        encode_row(timetable.tiles[tile], phase.traffic, relocation != Relocation::kPatch);
    row.patcher = options.rules.patcher_for(std::ssize(row.patches));
  });
  return phase;
}

Cycles time_of(const Sequence& sequence, const Arrivals& arrivals, const Machine& machine,
               bool with_patches = true) {
  Cycles total = 0;
  for (const std::vector<Cycles>& arrival : arrivals) {
    for (const ScheduledPhase& phase : sequence) {
      Cycles last = 0;
      for (std::size_t tile = 0; tile < arrival.size(); ++tile) {
        const Row& row = phase.rows[tile];
        last = std::max(
            last, (&phase == &sequence.front() ? arrival[tile] : 0) +
                      (with_patches ? patch_cycles(row.patcher, std::ssize(row.patches)) : 0));
      }
      total += last + machine.barrier_cycles + machine.on_fabric(phase.horizon);
    }
  }
  return total;
}

}  // namespace

Sequence schedule_phase(const Traffic& traffic, const Arrivals& arrivals, const Machine& machine,
                        const Options& options, bool may_split) {
  const int tiles = static_cast<int>(arrivals[0].size());
  const auto moving = std::ranges::count_if(traffic.transfers, moves);
  const bool mixed = moving > 0 && moving < std::ssize(traffic.transfers);
  const auto build = [&](Relocation relocation) {
    Sequence sequence;
    if (relocation != Relocation::kSplit || !mixed) {
      sequence.push_back(schedule_with(traffic, tiles, relocation, options));
      return sequence;
    }
    for (const bool part : {true, false})
      sequence.push_back(schedule_with(part_of(traffic, part), tiles, relocation, options));
    return sequence;
  };
  if (options.rules.relocation) return build(*options.rules.relocation);

  // With so many transfers, a second schedule is too slow for the few cycles that it could gain.
  const bool only_switches = mixed && std::ssize(traffic.transfers) > options.effort;
  // kPatch is no candidate: kBase has the same timetable, and patches a row wherever that is
  // better.
  Sequence best = build(only_switches ? Relocation::kSwitch : Relocation::kBase);
  Cycles best_time = time_of(best, arrivals, machine);
  const auto consider = [&](Relocation relocation) {
    Sequence other = build(relocation);
    const Cycles time = time_of(other, arrivals, machine);
    if (time >= best_time) return;
    best = std::move(other);
    best_time = time;
  };
  // With no patch left, no tile has anything to switch between.
  if (!only_switches &&
      std::ranges::any_of(best[0].rows, [](const Row& row) { return !row.patches.empty(); }))
    consider(Relocation::kSwitch);
  // A split costs a barrier. In a small phase it may also just happen to schedule better, but a
  // large one is too slow to gamble on.
  const bool large = kLargeShareOfEffort * std::ssize(traffic.destinations) > options.effort;
  const Cycles patching = best_time - time_of(best, arrivals, machine, false);
  if (mixed && may_split && (!large || patching > machine.barrier_cycles * std::ssize(arrivals)))
    consider(Relocation::kSplit);
  return best;
}

ScheduledPhase schedule_phase(const Traffic& traffic, int tiles, const Options& options) {
  require(options.rules.relocation != Relocation::kSplit,
          "a rows file has one phase for each of the problem's, so none can be split");
  return std::move(
      schedule_phase(traffic, {std::vector<Cycles>(tiles)}, kIpu21, options, false)[0]);
}

}  // namespace tw::ipu::exchange
