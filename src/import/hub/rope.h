#pragma once

#include <functional>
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
  bool is_linear = false;

  /// A longer text has other frequencies, at all of its positions.
  std::int64_t longest_unstretched = kMaxElements;
  /// Those, for a stretch.
  std::function<std::vector<float>(std::int64_t)> stretched = {};
  bool stretches_with_each_token = false;

  /// As in graph::Decoder. It is a length of text.
  std::int64_t stretch_at(std::int64_t length) const;
  /// The cosines and the sines, each [positions, 1, pairs]. Each position may have a stretch.
  std::array<Tensor, 2> angles(std::span<const std::int64_t> positions,
                               std::span<const std::int64_t> stretches = {}) const;
};

/// The `rope_type` of these parameters, or else their `type`, which is its older name.
std::string rope_type_in(const Config& parameters);

/// `parameters` are as transformers' `rope_parameters`, and `context` is the model's own.
Rope read_rope(const Config& parameters, std::int64_t head_size, std::int64_t context);

}  // namespace tw::hub
