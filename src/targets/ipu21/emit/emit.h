#pragma once

#include <iosfwd>

#include "targets/ipu21/exchange/exchange.h"
#include "targets/ipu21/package/package.h"

namespace tw::ipu::emit {

/// A chip, which does not yet say which outputs of the host program it takes.
struct Emitted {
  Chip chip;
  std::vector<Binding> outputs;  // Those of the plan.
};

/// For each step of the low program and for its end, the first step of the package. They differ
/// once a phase has been split.
std::vector<std::uint32_t> package_steps(const low::Program& program,
                                         const exchange::Schedule& schedule);

Emitted emit(const mid::Program& plan, const low::Program& program,
             const place::Placement& placement, const exchange::Schedule& schedule);

void verify(const Emitted& emitted);
void print(std::ostream& out, const Emitted& emitted);

}  // namespace tw::ipu::emit
