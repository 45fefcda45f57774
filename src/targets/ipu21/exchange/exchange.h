#pragma once

#include <iosfwd>
#include <map>
#include <vector>

#include "targets/ipu21/exchange/relocation.h"
#include "targets/ipu21/exchange/sharing.h"
#include "targets/ipu21/place/place.h"

namespace tw::ipu::exchange {

struct Schedule {
  /// In program order. An exchange step has one, or two if it was split.
  std::vector<ScheduledPhase> phases;
  std::vector<std::uint32_t> steps;  // Of each phase.
  /// For each tile. Rows are shared only as far as it takes to fit what placement left them.
  std::vector<RowStore> stores;
};

/// Phases to take as they are, by step. Their addresses may be wrong: they serve only for timing.
using Borrowed = std::map<std::uint32_t, std::span<const ScheduledPhase>>;

Schedule schedule(const low::Program& program, const place::Placement& placement,
                  const Options& options, const Borrowed& borrowed = {});

/// The bytes of each tile's rows.
std::vector<std::int64_t> row_bytes(const Schedule& schedule);

/// Checks the shape of the result. What the rows do is for the simulator to check.
void verify(const Schedule& schedule, const low::Program& program);
void print(std::ostream& out, const Schedule& schedule, const low::Program& program);

}  // namespace tw::ipu::exchange
