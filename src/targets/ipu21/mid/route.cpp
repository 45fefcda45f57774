#include "targets/ipu21/mid/route.h"

#include <algorithm>
#include <limits>

#include "targets/ipu21/mid/traffic.h"
#include "targets/ipu21/target/cost.h"

namespace tw::ipu::mid {
namespace {

using Cast = Route::Cast;

/// A shorter share of a panel is too short for paired mode.
constexpr std::int64_t kFewestShareRows = 8;

std::int64_t panels_of(const ShardFormat& format) {
  return ceil_div(format.extent[kColumn], format.strip_columns());
}

/// What is replicated: the operand, or the F16 rows that it is cast from afterwards.
ShardFormat replicated(const OperandCell& cell, Route route) {
  return route.cast == Cast::kAfterReplication
             ? ShardFormat{DType::kF16, cell.order_before_cast(), cell.format.extent}
             : cell.format;
}

/// In panels, the rows that one tile has of a panel come as one message. There are about so many.
constexpr std::int64_t kUsualRowsInMessage = 16;

std::int64_t messages_of(const ShardFormat& format) {
  return panels_of(format) * (1 + ceil_div(format.extent[kRow], kUsualRowsInMessage));
}

Cycles gathering(const OperandCell& cell, const ShardFormat& format) {
  if (cell.from_panels) return gather_cycles(format.bytes(), messages_of(format));
  return gather_cycles(format.bytes(),
                       format.extent[kMatrix] * format.extent[kRow] * panels_of(format));
}

struct Relay {
  Index3 shares;
  Cycles gather;
  Cycles onward;
};

Relay best_relay(const OperandCell& cell, Route route) {
  const Index3& extent = cell.format.extent;
  const Index3 unit = cell.units();
  const std::int64_t panels = ceil_div(extent[kColumn], unit[kColumn]);
  const std::int64_t matrices = std::min(extent[kMatrix], cell.replicas);
  const std::int64_t most_down = unit[kRow] > 1
                                     ? ceil_div(extent[kRow], unit[kRow])
                                     : std::max<std::int64_t>(1, extent[kRow] / kFewestShareRows);
  const ShardFormat whole = replicated(cell, route);
  // A share of rows is one message only if the rows are whole.
  const std::int64_t most_across =
      whole.order == Order::kRows ? 1 : std::min(panels, cell.replicas / matrices);
  Relay best{{}, std::numeric_limits<std::int64_t>::max(), 0};
  for (std::int64_t across = 1; across <= most_across; ++across) {
    if (across > 1 && ceil_div(panels, across) == ceil_div(panels, across - 1)) continue;
    const Index3 shares{matrices, std::min(cell.replicas / matrices / across, most_down), across};
    ShardFormat share = whole;
    for (const Axis axis : {kMatrix, kRow, kColumn}) {
      share.extent[axis] = std::min(
          extent[axis], ceil_div(ceil_div(extent[axis], unit[axis]), shares[axis]) * unit[axis]);
    }
    Relay relay{shares, empty_phase(cell.machine),
                multicast_cycles(whole.bytes(), extent[kMatrix] * shares[kRow] * panels_of(whole),
                                 cell.paired)};
    if (route.cast == Cast::kOnRelay) {
      relay.gather += gathering(cell, {DType::kF16, cell.order_before_cast(), share.extent});
      relay.onward += cast_cycles(cell.machine, share, cell.from_panels);
    } else {
      relay.gather += gathering(cell, share);
    }
    if (relay.gather + relay.onward < best.gather + best.onward) best = relay;
  }
  return best;
}

}  // namespace

std::vector<Route> general_routes(DType dtype) {
  if (dtype != DType::kF8) return {{false}, {true}};
  return {
      {true, Cast::kOnRelay}, {false, Cast::kAfterReplication}, {true, Cast::kAfterReplication}};
}

Index3 OperandCell::units() const {
  return {1, format.order == Order::kWeights ? kPanelColumns : 1, format.strip_columns()};
}

Index3 OperandCell::shares(Route route) const { return best_relay(*this, route).shares; }

Cycles OperandCell::estimate(Route route, bool written_by_host) const {
  const Cycles cast =
      route.cast == Cast::kAfterReplication ? cast_cycles(machine, format, from_panels) : 0;
  if (written_by_host && replicas == 1)
    return format.dtype == DType::kF8 ? cast_cycles(machine, format, from_panels) : 0;
  const ShardFormat sent = replicated(*this, route);
  if (!route.relay && from_panels && replicas > 1)
    return multicast_cycles(sent.bytes(), messages_of(sent), paired) + cast;
  if (!route.relay) return gathering(*this, sent) + cast;
  const Relay relay = best_relay(*this, route);
  return (written_by_host ? 0 : relay.gather) + relay.onward + cast;
}

Cycles OperandCell::estimate_as_constant() const {
  constexpr std::int64_t kUsualHome = 512;
  return multicast_cycles(format.bytes(),
                          std::min(replicas, ceil_div(format.bytes(), kUsualHome)) + 1, paired);
}

Cycles cast_cycles(const Machine& machine, const ShardFormat& result, bool from_panels) {
  return result.extent[kMatrix] *
         price({.kernel = result.order == Order::kRows ? Kernel::kCast : Kernel::kCastToPanels,
                .dtype = DType::kF16,
                .rows = static_cast<std::int32_t>(result.extent[kRow]),
                .columns = static_cast<std::int32_t>(result.extent[kColumn]),
                .inner = static_cast<std::int32_t>(result.padded_rows()),
                .in_panels = from_panels},
               machine)
             .cycles;
}

}  // namespace tw::ipu::mid
