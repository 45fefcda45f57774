#include "targets/ipu21/mid/footprint.h"

#include <algorithm>

#include "support/ids.h"

namespace tw::ipu::mid {
namespace {

void add_value(const Value& value, int sign, std::vector<std::int64_t>& bytes) {
  const std::int64_t times = sign * (value.weight ? std::ssize(value.weight->data.layers) : 1);
  if (value.weight && !value.weight->homes.empty()) {
    for (const Weight::Home& home : value.weight->homes)
      bytes[index_of(home.tile)] += times * home.bytes;
    return;
  }
  const Layout& layout = value.layout;
  const auto& [matrices, rows, columns] = layout.cuts;
  auto owner = layout.owners.begin();
  for (std::size_t m = 1; m < matrices.size(); ++m) {
    for (std::size_t r = 1; r < rows.size(); ++r) {
      for (std::size_t c = 1; c < columns.size(); ++c) {
        const Index3 extent{matrices[m] - matrices[m - 1], rows[r] - rows[r - 1],
                            columns[c] - columns[c - 1]};
        const std::int64_t cell = times * ShardFormat{value.dtype, layout.order, extent}.bytes();
        for (int replica = 0; replica < layout.replicas; ++replica)
          bytes[index_of(*owner++)] += cell;
      }
    }
  }
}

}  // namespace

std::vector<std::int64_t> peak_bytes(const Program& program,
                                     std::span<const std::vector<std::int32_t>> extra) {
  // Time 0 is before the first operator, and time `end` after the last.
  const std::size_t end = program.ops.size() + 1;
  IdVector<ValueId, std::pair<std::size_t, std::size_t>> lives(program.values.size(), {end, 0});
  const auto use = [&](ValueId id, std::size_t time) {
    lives[id] = {std::min(lives[id].first, time), std::max(lives[id].second, time)};
  };
  for (const ValueId id : program.inputs) use(id, 0);
  for (const ValueId id : program.alive_at_end()) use(id, end);
  for (std::size_t op = 0; op < program.ops.size(); ++op) {
    for (const ValueId id : values_read(program.ops[op])) use(id, op + 1);
    for (const ValueId id : values_written(program.ops[op])) use(id, op + 1);
  }
  std::vector<std::vector<ValueId>> born(end + 1);
  std::vector<std::vector<ValueId>> dying(end + 1);
  for (const ValueId id : program.values.ids()) {
    if (program.values[id].weight) lives[id] = {0, end};
    for (const Loop& loop : program.loops) {
      if (lives[id].first <= loop.first && lives[id].second > loop.first) use(id, loop.end);
    }
    if (lives[id].first > lives[id].second) continue;
    born[lives[id].first].push_back(id);
    dying[lives[id].second].push_back(id);
  }

  std::vector<std::int64_t> alive(program.target.tiles);
  std::vector<std::int64_t> peak(program.target.tiles);
  for (std::size_t time = 0; time <= end; ++time) {
    for (const ValueId id : born[time]) add_value(program.values[id], 1, alive);
    const bool has_extra = time > 0 && time <= extra.size() && !extra[time - 1].empty();
    for (std::size_t tile = 0; tile < peak.size(); ++tile)
      peak[tile] = std::max(peak[tile], alive[tile] + (has_extra ? extra[time - 1][tile] : 0));
    if (time == end) break;
    for (const ValueId id : dying[time]) add_value(program.values[id], -1, alive);
  }
  return peak;
}

}  // namespace tw::ipu::mid
