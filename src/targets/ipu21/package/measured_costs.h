#pragma once

#include <vector>

#include "support/json.h"
#include "targets/ipu21/target/target.h"

/// The `kernels` of a machine file; see docs/what-if.md.
namespace tw::ipu {

/// Throws Error, naming the entry, for a call that does not exist or a cost that cannot be.
void check(const std::vector<MeasuredCost>& costs);

Json to_json(const std::vector<MeasuredCost>& costs);
std::vector<MeasuredCost> parse_measured_costs(const Json& list);

}  // namespace tw::ipu
