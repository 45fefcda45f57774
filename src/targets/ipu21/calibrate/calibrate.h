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
  std::size_t form = 0;  // Which of the graphs it is for.
  mid::Calibration products;
  /// Of the worst output on the worst sample, with the FP8 products rounded and all else exact.
  double cosine = 1;
  double relative_error = 0;
};

/// Gives both operands of every product, in every layer, the smallest scale at which no sample
/// saturates. If FP8 then costs too much accuracy, finds the products to blame and keeps them in
/// F16. A product whose precision is among the `pinned` choices is left as they say. `evaluate`
/// computes an operator, as the reference interpreter does or faster. `sram_bytes` is what all
/// the tiles of all the chips can use.
///
/// `forms` compute the same, and the quickest is first. It takes the first that is accurate enough
/// in FP8, or else the most accurate.
Result calibrate(std::span<const graph::Graph> forms, std::span<const Sample> samples,
                 std::int64_t sram_bytes, const mid::Choices& pinned, const graph::Folder& evaluate,
                 const std::function<void(std::string_view)>& progress);

}  // namespace tw::ipu::calibrate
