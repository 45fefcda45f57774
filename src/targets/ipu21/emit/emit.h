#pragma once

#include <iosfwd>

#include "targets/ipu21/exchange/exchange.h"
#include "targets/ipu21/package/package.h"

namespace tw::ipu::emit {

/// The part of the model that is not on the device.
struct Interface {
  std::string host_program;
  /// Without bindings. Those that the host does not make follow the order of the plan's outputs.
  std::vector<Package::Output> outputs;
  std::vector<std::string> defaulted_inputs = {};
  std::string float64_model = {};
};

/// For each step of the low program and for its end, the first step of the package. They differ
/// once a phase has been split.
std::vector<std::uint32_t> package_steps(const low::Program& program,
                                         const exchange::Schedule& schedule);

Package emit(const mid::Program& plan, const low::Program& program,
             const place::Placement& placement, const exchange::Schedule& schedule,
             const Interface& interface);

void verify(const Package& package);
void print(std::ostream& out, const Package& package);

}  // namespace tw::ipu::emit
