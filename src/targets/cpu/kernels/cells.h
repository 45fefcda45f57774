#pragma once

#include <array>

#include "support/function.h"

/// What a step of a recurrent layer does after its products, for one sequence. Gates are in ONNX's
/// order.
namespace tw::kernels {

struct CellStep {
  std::int64_t hidden;
  /// Each is kSigmoid, kTanh, or kMax for ReLU.
  std::array<Function, 3> activations;
  const float* x;
  const float* sums;  // Of the old state and the weights, with the bias.
  const float* old_state;
  float* state;
};

void finish_simple_step(const CellStep& step);
void finish_lstm_step(const CellStep& step);
/// With `resets_sums`, the last gate's sums have yet to be multiplied by the reset gate.
void finish_gru_step(const CellStep& step, bool resets_sums);
/// Leaves the old state times the reset gate in `state`.
void reset_gru_state(const CellStep& step);

}  // namespace tw::kernels
