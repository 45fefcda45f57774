#pragma once

#include "graph/builder.h"

namespace tw::graph {

/// Exporters compute a Reshape's operand from Shape, with Gather, Concat and arithmetic. If the
/// operands are short lists of sizes and the operator is one of those, this gives the elements of
/// its result, whose shape is `shape`. `folder` does the moving.
std::optional<Dims> fold_sizes(const Builder& b, const Op& op, std::span<const ValueId> operands,
                               const Shape& shape, const Folder& folder);

}  // namespace tw::graph
