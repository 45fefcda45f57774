#pragma once

#include <span>

#include "graph/dim.h"
#include "graph/operators.h"

namespace tw::graph {

/// The shape that `result_types` gives, as it follows from symbolic dimensions. `sizes` are the
/// operator's `sizes_in`, and the examples of all must have passed that check.
Dims result_dims(const Op& op, const Dims& sizes, std::span<const Dims> in);

/// The same as `product_shape`.
Dims product_dims(const Dims& left, const Dims& right);

}  // namespace tw::graph
