#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "support/json.h"
#include "targets/ipu21/package/package.h"
#include "targets/ipu21/target/pipeline.h"

namespace tw::ipu::audit {

/// What a package's modelled cycles come to, for summaries, reports and sweeps alike.
struct Efficiency {
  /// `items` is how many samples, or tokens of a decoder, one inference takes.
  Efficiency(const Package& package, const PipelineTiming& timing, std::int64_t items);

  /// The products alone, at the peak of one chip's tiles in use, in the package's precision.
  Cycles floor_cycles;
  double peak_share;
  // Of the critical path. They add up to 1. Exchange phases and patching count as measured.
  double measured_share, vendor_share, guessed_share;
  std::int64_t items;
  std::string_view item_name;
  /// Without the host's time. The pipeline is full, unless it is a decoder's, whose next step waits
  /// for this one.
  double items_per_second;
  /// For one inference. A decoder's logits are left out, since the chip can choose the token.
  std::int64_t bytes_from_host = 0;
  std::int64_t bytes_to_host = 0;
  double host_seconds;
  /// How such cycles compare with hardware, as a sentence without its full stop.
  std::string_view trust;
};

/// Users' scripts read these keys.
Json to_json(const Efficiency& efficiency);

struct FullestTile {
  std::int64_t bytes = 0;
  std::string name;  // Its number, and its chip if there are several.
};
FullestTile fullest_tile(const Package& package);

/// What the host writes to all the chips for one inference.
std::int64_t input_bytes(const Package& package);

}  // namespace tw::ipu::audit
