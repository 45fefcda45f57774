#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "targets/ipu21/target/timeline.h"

/// Chips in a line, each of which passes its results on to the next.
namespace tw::ipu {

/// The latencies of a link for which results are given, since the true one is not known.
inline constexpr Cycles kLeastLikelyLatency = 750;
inline constexpr Cycles kMostLikelyLatency = 4500;

/// A link phase: all tiles meet, then the chips do, and then `bytes` cross one hop.
Cycles link_cycles(const Machine& machine, std::int64_t chips, std::int64_t bytes);

/// One inference from end to end. The average tile is that of all the chips.
struct PipelineTiming : Timing {
  struct Link {
    std::int64_t bytes;
    Cycles cycles;
  };
  /// A chip, or the link that follows it.
  struct Stage {
    bool is_link;
    std::size_t index;
    Cycles start;
    Cycles cycles;
  };

  PipelineTiming() = default;
  /// `link_bytes` has one entry fewer than `of_chips`.
  PipelineTiming(const Machine& machine, std::vector<Timing> of_chips,
                 std::span<const std::int64_t> link_bytes);

  /// In the order in which they run.
  std::vector<Stage> stages() const;
  Stage slowest_stage() const;
  /// The same inference, with another latency for the links.
  PipelineTiming at_latency(Machine machine, Cycles latency) const;

  std::vector<Timing> chips;
  std::vector<Link> links;
  /// Between the results of a full pipeline. All chips take part in a link phase, so they compute
  /// side by side, and then every link sends at once.
  Cycles interval = 0;
};

}  // namespace tw::ipu
