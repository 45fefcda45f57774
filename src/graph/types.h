#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace tw::graph {

/// The types of an operator's results. Throws Error if the operands do not suit it.
std::vector<TensorType> result_types(const Op& op, std::span<const TensorType> operands);

/// The shape of the product of two stacks of matrices.
Shape product_shape(const Shape& left, const Shape& right);

}  // namespace tw::graph
