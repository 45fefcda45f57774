#pragma once

#include "targets/ipu21/mid/mid.h"

namespace tw::ipu::calibrate {

/// Scales for the weights alone, of each product that has any. They need no samples, and so hold
/// for every input. A product that the plan pins to F16 gets none.
mid::Calibration scale_weights(const graph::Graph& graph, const mid::Choices& pinned);

}  // namespace tw::ipu::calibrate
