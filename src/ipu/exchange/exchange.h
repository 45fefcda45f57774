#pragma once

#include <iosfwd>
#include <vector>

#include "ipu/exchange/scheduler.h"
#include "ipu/place/place.h"

namespace tw::ipu::exchange {

/// The program's exchange steps, in order.
struct Schedule {
  struct Phase {
    std::uint32_t step;
    Traffic traffic;
    ScheduledPhase scheduled;
  };
  std::vector<Phase> phases;
};

Schedule schedule(const low::Program& program, const place::Placement& placement);

/// The bytes that a row takes in SRAM, with the padding that aligns the next.
std::int64_t stored_bytes(const Row& row);
/// Those of all of each tile's rows.
std::vector<std::int64_t> row_bytes(const Schedule& schedule, int tiles);

/// Checks the shape of the result. What the rows do is for the simulator to check.
void verify(const Schedule& schedule, const low::Program& program);
void print(std::ostream& out, const Schedule& schedule, const low::Program& program);

}  // namespace tw::ipu::exchange
