#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"

namespace tw::graph {

/// Where a result's elements lie in the flattened operand: block `i` of the result is the `block`
/// elements from `starts[i]`, or zeros if that is kPadding.
struct BlockTable {
  static constexpr std::int64_t kPadding = -1;
  std::int64_t block = 1;
  std::vector<std::int64_t> starts;
};

/// Throws Error for an index out of range.
BlockTable block_table(const Gather& op, const Shape& data, const Tensor& indices);
BlockTable block_table(const Patches& op, const Shape& data);

Tensor read_blocks(const Tensor& data, const BlockTable& table, const TensorType& type);
Tensor concatenate(std::span<const Tensor> parts, int axis, const TensorType& type);

}  // namespace tw::graph
