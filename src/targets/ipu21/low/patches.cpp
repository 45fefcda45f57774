#include "targets/ipu21/low/patches.h"

#include <algorithm>

namespace tw::ipu::low {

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

TileCycles patching_before(const Load& load, std::span<const std::span<const MovingSends>> weights,
                           std::optional<Relocation> relocation) {
  TileCycles cycles(weights.empty() ? 0 : load.size());
  for (std::size_t tile = 0; tile < cycles.size(); ++tile) {
    std::int64_t moving = 0;
    std::int64_t on_base = 0;  // A base follows one step.
    for (const auto& weight : weights) {
      moving += weight[tile].count;
      std::int64_t in_step = 0;
      for (const auto& other : weights)
        in_step += other[tile].step == weight[tile].step ? other[tile].count : 0;
      on_base = std::max(on_base, in_step);
    }
    const std::int64_t words = relocation == Relocation::kPatch ? moving
                               : relocation == Relocation::kBase
                                   ? std::min(moving, load[tile].total().sends - on_base)
                                   : moving - on_base;
    cycles[tile] = static_cast<std::int32_t>(patch_cycles(cheaper_patcher(words), words));
  }
  return cycles;
}

}  // namespace tw::ipu::low
