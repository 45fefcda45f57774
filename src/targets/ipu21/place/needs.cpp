#include "targets/ipu21/place/needs.h"

#include <limits>

#include "support/overloaded.h"

namespace tw::ipu::place {
namespace {

using low::Buffer;
using low::BufferId;
using AllNeeds = IdVector<BufferId, Needs>;

void use(Needs& needs, int step) {
  needs.first = std::min(needs.first, step);
  needs.last = std::max(needs.last, step);
}

void add_uses(const low::Program& program, const low::Compute& compute, int step, AllNeeds& needs) {
  for (const low::Call& entry : compute.calls) {
    for (int i = 0; i < kMostOperands; ++i) {
      if (entry.call.operands[i].in_memory()) use(needs[entry.buffers[i]], step);
    }
    if (entry.call.kernel == Kernel::kCast || entry.call.kernel == Kernel::kCastToPanels) {
      needs[entry.buffers[0]].better_apart.push_back(entry.buffers[1]);
      needs[entry.buffers[1]].better_apart.push_back(entry.buffers[0]);
    }
    if (entry.call.kernel == Kernel::kInterleavedSum) needs[entry.buffers[1]].interleaved = true;
    if (entry.call.kernel == Kernel::kDots) {
      needs[entry.buffers[1]].apart.push_back(entry.buffers[2]);
      needs[entry.buffers[2]].apart.push_back(entry.buffers[1]);
    }
    if (!streams_panels(entry.call.kernel)) continue;
    const BufferId result = entry.buffers[0];
    const BufferId left = entry.buffers[1];
    needs[left].bytes = program.buffers[left].total_bytes() + access_of(entry.call, 1).overread;
    needs[result].interleaved = true;
    needs[entry.buffers[2]].better_interleaved = true;
    if (has_own_share(entry.call)) needs[entry.buffers[3]].better_interleaved = true;
    if (needs[result].apart.empty()) {
      needs[result].apart.push_back(left);
      needs[left].apart.push_back(result);
    }
  }
}

void add_uses(const low::Program& program, const low::Exchange& exchange, int step,
              AllNeeds& needs) {
  std::vector<std::vector<BufferId>> sent(program.target.tiles);
  std::vector<std::vector<BufferId>> received(program.target.tiles);
  IdVector<BufferId, bool> seen(program.buffers.size());
  const auto note = [&](BufferId id, std::vector<std::vector<BufferId>>& side) {
    if (seen[id]) return;
    seen[id] = true;
    use(needs[id], step);
    side[index_of(program.buffers[id].tile)].push_back(id);
  };
  for (const low::Transfer& transfer : exchange.transfers) note(transfer.source.buffer, sent);
  for (const low::Ref& to : exchange.destinations) note(to.buffer, received);
  for (std::size_t tile = 0; tile < sent.size(); ++tile) {
    for (const BufferId from : sent[tile]) {
      for (const BufferId to : received[tile]) {
        needs[from].better_apart.push_back(to);
        needs[to].better_apart.push_back(from);
      }
    }
  }
}

}  // namespace

AllNeeds find_needs(const low::Program& program, const mid::Program& plan) {
  const int steps = static_cast<int>(program.steps.size());
  AllNeeds needs(program.buffers.size());
  for (const BufferId id : program.buffers.ids()) {
    const Buffer& buffer = program.buffers[id];
    needs[id].bytes = buffer.total_bytes();
    needs[id].first = buffer.is_temporary() ? std::numeric_limits<int>::max() : -1;
    needs[id].last = buffer.kind == Buffer::Kind::kWeight ? steps : -1;
  }
  for (int step = 0; step < steps; ++step) {
    match(program.steps[step].work,
          [&](const auto& work) { add_uses(program, work, step, needs); });
  }
  for (const mid::ValueId output : plan.alive_at_end()) {
    for (const BufferId id : program.shards[output]) use(needs[id], steps);
  }
  for (const BufferId id : program.buffers.ids()) {
    // What enters a loop from outside is read again in the next iteration.
    for (const Loop& loop : program.loops) {
      const auto first = static_cast<int>(loop.first);
      if (needs[id].first < first && needs[id].last >= first)
        use(needs[id], static_cast<int>(loop.end) - 1);
    }
  }
  return needs;
}

std::vector<std::vector<BufferId>> buffers_by_tile(const low::Program& program) {
  std::vector<std::vector<BufferId>> tiles(program.target.tiles);
  for (const BufferId id : program.buffers.ids())
    tiles[index_of(program.buffers[id].tile)].push_back(id);
  return tiles;
}

}  // namespace tw::ipu::place
