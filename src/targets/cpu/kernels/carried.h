#pragma once

#include <span>

#include "targets/cpu/kernels/matrix.h"

/// Layers that carry a state along one sequence's rows. A row's result is the same, bit for bit,
/// however the sequence is cut into calls. All rows are dense.
namespace tw::kernels {

struct CarriedState {
  const float* before;  // Null stands for zeros.
  /// For each row, where the state after it goes, or null. None of these is `before`.
  std::span<float* const> after;
};

/// As graph::CausalConv. Its state is the last `count - 1` rows, the oldest first, `pitch` apart.
struct ShortConvolution {
  std::int64_t channels;
  std::int64_t count;
  std::int64_t pitch;
  Matrix x, taps;
  MutableMatrix out;
};
void convolve_causally(const ShortConvolution& conv, const CarriedState& state);

/// One head of graph::LinearAttention. Its state has key_size * value_size floats.
struct LinearHead {
  std::int64_t key_size;
  std::int64_t value_size;
  Matrix query, key, value, decay;
  Matrix rate;  // If it follows the delta rule.
  MutableMatrix out;
};
void attend_linearly(const LinearHead& head, const CarriedState& state);

}  // namespace tw::kernels
