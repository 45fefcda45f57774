#pragma once

#include <vector>

#include "targets/ipu21/mid/answers.h"
#include "targets/ipu21/mid/layout.h"
#include "targets/ipu21/target/kernel.h"

namespace tw::ipu::mid {

/// The routes that any source can take to an operand of `dtype`.
std::vector<Route> general_routes(DType dtype);

/// The largest cell of an operand.
struct OperandCell {
  const Machine& machine;
  ShardFormat format;
  std::int64_t replicas = 1;
  /// Its replicas are whole pairs of tiles.
  bool paired = false;
  /// Its source is in panels too, and so sends long runs of rows. A cast reads F16 panels.
  bool from_panels = false;

  Order order_before_cast() const { return from_panels ? Order::kOutput : Order::kRows; }

  /// The smallest shares: whole panels, and for weights whole groups of rows.
  Index3 units() const;
  /// How many shares relay tiles cut each axis into.
  Index3 shares(Route route) const;
  /// Without a cast at the producer, which depends on the producer's layout.
  Cycles estimate(Route route, bool written_by_host = false) const;
  Cycles estimate_as_constant() const;
};

/// From F16 rows or panels to `result`, for all its matrices.
Cycles cast_cycles(const Machine& machine, const ShardFormat& result, bool from_panels = false);

}  // namespace tw::ipu::mid
