#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "graph/builder.h"
#include "targets/ipu21/mid/mid.h"

namespace tw::ipu::calibrate {

/// A tensor for each input of the graph.
using Sample = std::vector<Tensor>;

struct Result {
  mid::Calibration products;
  /// Of the worst output on the worst sample, with the FP8 products rounded and all else exact.
  double cosine = 1;
  double relative_error = 0;
};

/// Gives both operands of every product, in every layer, the smallest scale at which no sample
/// saturates. If FP8 then costs too much accuracy, finds the products to blame and keeps them in
/// F16. A product whose precision is among the `pinned` choices is left as they say. `evaluate`
/// computes an operator, as the reference interpreter does or faster.
Result calibrate(const graph::Graph& graph, std::span<const Sample> samples, const Target& target,
                 const mid::Choices& pinned, const graph::Folder& evaluate,
                 const std::function<void(std::string_view)>& progress);

}  // namespace tw::ipu::calibrate
