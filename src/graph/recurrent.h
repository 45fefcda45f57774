#pragma once

#include "graph/builder.h"

namespace tw::graph {

/// The number of steps to spell out. Throws Error if there are none, or too many.
std::int64_t unrolled_steps(const Dim& length);

/// The layer, step by step in plain operators.
ValueId spell_recurrent(Builder& b, const Recurrent& op, const std::vector<ValueId>& in);

}  // namespace tw::graph
