#pragma once

#include <span>

#include "import/hub/config.h"
#include "support/tensor.h"

namespace tw::hub {

/// A rotary position embedding.
struct Rope {
  std::vector<float> frequencies;  // Radians for each position, of each pair.
  float amplitude = 1;
  /// The most tokens that it is meant for.
  std::int64_t context = 0;
  /// Whether a longer text would have other frequencies, at all of its positions.
  bool changes_past_context = false;

  /// The cosines and the sines, each [positions, 1, pairs].
  std::array<Tensor, 2> angles(std::span<const std::int64_t> positions) const;
};

/// The `rope_type` of these parameters, or else their `type`, which is its older name.
std::string rope_type_in(const Config& parameters);

/// `parameters` are as transformers' `rope_parameters`, and `context` is the model's own.
Rope read_rope(const Config& parameters, std::int64_t head_size, std::int64_t context);

}  // namespace tw::hub
