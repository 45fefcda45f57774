#pragma once

#include "targets/ipu21/low/ledger.h"
#include "targets/ipu21/place/place.h"

namespace tw::ipu::exchange {

/// What each step's kernels cost on each tile, at the addresses that they have been given.
class KernelCycles {
 public:
  KernelCycles(const low::Program& program, const place::Placement& placement);

  /// Empty for an exchange.
  const low::TileCycles& of(std::uint32_t step, int iteration) const {
    return steps_[step][iteration % steps_[step].size()];
  }

 private:
  /// For each iteration if the step reads weights in place, which may cross into another region.
  std::vector<std::vector<low::TileCycles>> steps_;
};

}  // namespace tw::ipu::exchange
