#include "targets/ipu21/compile/build.h"

#include <algorithm>
#include <numeric>

#include "targets/ipu21/exchange/kernel_cycles.h"

namespace tw::ipu {
namespace {

/// The estimate, but no more than there is, as long as sharing rows might close the gap.
std::vector<std::int64_t> initial_row_room(const Candidate& candidate,
                                           const low::Program& program) {
  constexpr std::int64_t kMostSavedBySharing = 8;
  std::vector<std::int64_t> bytes = candidate.estimate.row_bytes;
  bytes.resize(candidate.plan.target.tiles);
  for (std::size_t tile = 0; tile < bytes.size() && candidate.is_priced(); ++tile) {
    // Too little room means scheduling twice, so a tile with memory to spare gets more.
    const std::int64_t spare = candidate.plan.target.machine.usable_bytes() -
                               candidate.estimate.tensor_bytes[tile] - bytes[tile];
    if (bytes[tile] > 0 && spare > 6 * std::int64_t{kElementBytes}) bytes[tile] += bytes[tile] / 4;
    bytes[tile] += program.extra_code_bytes[tile];
    if (bytes[tile] <= kMostSavedBySharing * kMostRowBytes)
      bytes[tile] = std::min(bytes[tile], kMostRowBytes);
  }
  return bytes;
}

std::size_t op_of(const low::Program& program, std::uint32_t step) {
  return std::ranges::upper_bound(program.op_ends, step) - program.op_ends.begin();
}

/// For each exchange step that the lender has too, the phases that it scheduled for it.
exchange::Borrowed phases_to_borrow(const Build& built, const Build& lender) {
  std::map<std::size_t, std::uint64_t> key_of_op;
  for (const auto& phase : lender.candidate.estimate.phases) key_of_op[phase.op] = phase.key;
  std::map<std::uint64_t, std::span<const exchange::ScheduledPhase>> by_key;
  const auto& steps = lender.schedule.steps;
  for (std::size_t i = 0, count = 0; i < steps.size(); i += count) {
    count = i + 1 < steps.size() && steps[i + 1] == steps[i] ? 2 : 1;
    by_key[key_of_op.at(op_of(lender.program, steps[i]))] =
        std::span(lender.schedule.phases).subspan(i, count);
  }
  key_of_op.clear();
  for (const auto& phase : built.candidate.estimate.phases) key_of_op[phase.op] = phase.key;
  exchange::Borrowed borrowed;
  for (std::uint32_t step = 0; step < built.program.steps.size(); ++step) {
    if (!std::holds_alternative<low::Exchange>(built.program.steps[step].work)) continue;
    const auto found = by_key.find(key_of_op.at(op_of(built.program, step)));
    if (found != by_key.end()) borrowed[step] = found->second;
  }
  return borrowed;
}

bool has_same_work(const low::Step& a, const low::Step& b) {
  if (a.work.index() != b.work.index()) return false;
  const auto* compute = std::get_if<low::Compute>(&a.work);
  return compute != nullptr ? compute->calls == std::get<low::Compute>(b.work).calls
                            : std::get<low::Exchange>(a.work) == std::get<low::Exchange>(b.work);
}

void add_timing(Build& built) {
  const low::Program& program = built.program;
  const exchange::Schedule& schedule = built.schedule;
  const int tiles = program.target.tiles;
  const Machine& machine = program.target.machine;
  std::vector<low::TileCycles> patching(schedule.phases.size(), low::TileCycles(tiles));
  for (std::size_t phase = 0; phase < patching.size(); ++phase) {
    built.horizons[op_of(program, schedule.steps[phase])].push_back(
        machine.on_fabric(schedule.phases[phase].horizon));
    for (int tile = 0; tile < tiles; ++tile) {
      const Row& row = schedule.phases[phase].rows[tile];
      const std::size_t words =
          row.patches.size() + schedule.stores[tile].uses[phase].sharing_patches.size();
      patching[phase][tile] =
          static_cast<std::int32_t>(patch_cycles(row.patcher, static_cast<std::int64_t>(words)));
    }
  }
  const exchange::KernelCycles kernels(program, built.placement);
  low::Ledger ledger(tiles, program.op_ends.size());
  const std::uint32_t main_ops = built.candidate.plan.main_ops();
  bool is_in_prompt = false;
  for_each_execution(program.loops, program.steps.size(), [&](std::uint32_t step, int iteration) {
    const std::size_t op = op_of(program, step);
    if (op >= main_ops && !std::exchange(is_in_prompt, true)) ledger.barrier(op, 0);
    ledger.work(op, kernels.of(step, iteration));
    for (std::size_t phase =
             std::ranges::lower_bound(schedule.steps, step) - schedule.steps.begin();
         phase < schedule.steps.size() && schedule.steps[phase] == step; ++phase) {
      ledger.work(op, patching[phase]);
      ledger.barrier(op,
                     machine.barrier_cycles + machine.on_fabric(schedule.phases[phase].horizon));
    }
  });
  built.by_op = std::move(ledger).finish();
  built.cycles = std::accumulate(built.by_op.begin(), built.by_op.begin() + main_ops, Cycles{0});
  built.weighted_cycles = low::weighted_cycles(built.candidate.plan, built.by_op);
}

}  // namespace

bool can_be_placed(const Candidate& candidate) {
  try {
    const low::Program program = low::lower(candidate.plan, candidate.lowering);
    place::place(program, candidate.plan, initial_row_room(candidate, program));
    return true;
  } catch (const mid::DoesNotFit&) {
    return false;
  }
}

std::optional<Build> build_like(Stages& stages, const Candidate& candidate, const Build& twin) {
  low::Program program =
      stages.run("low", [&] { return low::lower(candidate.plan, candidate.lowering); });
  if (!std::ranges::equal(program.buffers, twin.program.buffers) ||
      !std::ranges::equal(program.steps, twin.program.steps, has_same_work))
    return {};
  Build built = twin;
  built.candidate = candidate;
  built.program = std::move(program);
  return built;
}

Build build(Stages& stages, const Candidate& candidate, const exchange::Options& options,
            const Build* lender) {
  Build built{candidate};
  const mid::Program& plan = built.candidate.plan;
  stages.run("mid", [&] { return plan; });
  built.program = stages.run("low", [&] { return low::lower(plan, candidate.lowering); });
  const low::Program& program = built.program;
  const exchange::Borrowed borrowed =
      lender ? phases_to_borrow(built, *lender) : exchange::Borrowed();
  built.borrows_rows = !borrowed.empty();

  // Placement leaves room for the rows, whose size is known only once addresses are. So it starts
  // from an estimate, and tries again with more if a tile's rows outgrow their elements.
  for (auto row_bytes = initial_row_room(candidate, program);;) {
    built.placement = stages.run(
        "place", [&] { return place::place(program, plan, row_bytes); }, program, plan);
    const place::Placement& placement = built.placement;
    built.schedule = stages.run(
        "exchange", [&] { return exchange::schedule(program, placement, options, borrowed); },
        program);
    auto found = exchange::row_bytes(built.schedule);
    std::ranges::transform(found, program.extra_code_bytes, found.begin(), std::plus());
    if (std::ranges::equal(found, placement.rows_end, std::less_equal(), place::rows_end_for))
      break;
    for (std::size_t tile = 0; tile < found.size(); ++tile) {
      // Sharing starts only once a tile has all the room there is, so try that before giving up.
      const std::int64_t wanted = std::max(row_bytes[tile], found[tile] + found[tile] / 32);
      row_bytes[tile] = placement.rows_end[tile] < kInterleavedStart
                            ? std::min(wanted, kMostRowBytes)
                            : std::max(row_bytes[tile], found[tile]);
    }
  }
  add_timing(built);
  return built;
}

}  // namespace tw::ipu
