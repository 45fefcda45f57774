#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "targets/ipu21/sim/line.h"

namespace tw::ipu::audit {

/// What every tile of a chip was charged in every step of one inference.
struct Profile {
  /// One execution of a step.
  struct Run {
    std::uint32_t step;
    int iteration;
    bool is_exchange;
    // Indices into `columns`.
    std::uint32_t work;  // Kernels, or before an exchange the patching.
    std::uint32_t rows;
    /// The critical path follows this tile, the last to reach the next barrier.
    Tile critical_tile = {};
    Cycles start = 0;    // On the critical path.
    Cycles path = 0;     // The critical tile's work.
    Cycles assumed = 0;  // Part of `path`.
    Cycles barrier = 0;
    Cycles horizon = 0;

    /// When an exchange's rows start.
    Cycles release() const { return start + path + barrier; }
    Cycles end() const { return release() + horizon; }
  };

  /// Cycles for each tile. No two are equal, so a Repeat takes little more room than one layer.
  std::vector<std::vector<Cycles>> columns;
  std::vector<Run> runs;
};

struct PipelineProfile {
  PipelineTiming timing;
  std::vector<Profile> chips;
};

/// `execute` runs or times `package`, with the meters that it is given.
PipelineProfile record_profile(
    const Package& package, const std::function<PipelineTiming(const sim::Line::Meters&)>& execute);

}  // namespace tw::ipu::audit
