#pragma once

#include <cstdint>
#include <string_view>

#include "support/json.h"
#include "targets/ipu21/package/package.h"
#include "targets/ipu21/target/timeline.h"

namespace tw::ipu::audit {

/// What a package's modelled cycles come to, for summaries, reports and sweeps alike.
struct Efficiency {
  /// `items` is how many samples, or tokens of a decoder, one inference takes.
  Efficiency(const Package& package, const Timing& timing, std::int64_t items);

  /// The products alone, at the peak of the tiles in use in the package's precision.
  Cycles floor_cycles;
  double peak_share;
  // Of the critical path. They add up to 1. Exchange phases and patching count as measured.
  double measured_share, vendor_share, guessed_share;
  std::int64_t items;
  std::string_view item_name;
  double items_per_second;  // Without the host's time.
  /// For one inference. A decoder's logits are left out, since the chip can choose the token.
  std::int64_t bytes_from_host = 0;
  std::int64_t bytes_to_host = 0;
  double host_seconds;
  /// How such cycles compare with hardware, as a sentence without its full stop.
  std::string_view trust;
};

/// Users' scripts read these keys.
Json to_json(const Efficiency& efficiency);

/// As the tiles store it, padding included.
std::int64_t bytes_of(const Binding& binding);
std::int64_t input_bytes(const Program& program);

}  // namespace tw::ipu::audit
