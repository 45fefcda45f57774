#pragma once

#include "import/onnx/conversion.h"
#include "import/onnx/narrow_tensor.h"

namespace tw::onnx {

/// Makes each product with one of these weights a MatMulNBits, and each lookup in one a
/// GatherBlockQuantized of bytes, if its scales suit those. It adds the weights that they read, and
/// removes nothing.
void read_weights_packed(CheckedModel& model, const NarrowTensors& weights);

}  // namespace tw::onnx
