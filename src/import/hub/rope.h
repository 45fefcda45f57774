#pragma once

#include <span>

#include "import/hub/config.h"
#include "support/tensor.h"

namespace tw::hub {

/// A rotary position embedding.
struct Rope {
  std::vector<float> frequencies;  // Radians for each position, of each pair.
  float amplitude = 1;
  /// Up to which they hold. Some scalings change them for all positions in a longer text.
  std::int64_t context = 0;

  /// The cosines and the sines, each [positions, 1, pairs].
  std::array<Tensor, 2> angles(std::span<const std::int64_t> positions) const;
};

/// `parameters` are as transformers' `rope_parameters`, and `context` is the model's own.
Rope read_rope(const Config& parameters, std::int64_t head_size, std::int64_t context);

}  // namespace tw::hub
