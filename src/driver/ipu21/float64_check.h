#pragma once

#include <functional>

#include "graph/graph.h"

namespace tw {

/// The IPU has no float64, and whether fewer digits will do depends on the values: a difference of
/// two timestamps needs them all. So this computes `model` on the reference interpreter, and throws
/// an Error that names a node if the chip's `outputs` would fail the check in that `precision`.
///
/// `probe` runs the chip again, and gives the model's tensors.
void require_float64_digits(const graph::Graph& model, const NamedTensors& inputs,
                            const NamedTensors& outputs, DType precision,
                            const std::function<NamedTensors()>& probe);

}  // namespace tw
