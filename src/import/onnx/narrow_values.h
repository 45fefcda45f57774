#pragma once

#include "import/onnx/conversion.h"
#include "import/onnx/narrow_tensor.h"

/// The graph has no integers of fewer than 8 bits, so they are gone before any node is converted.
namespace tw::onnx {

/// Moves the value of each Constant node of such a type among the initializers.
void hoist_narrow_constants(std::vector<SourceNode>& nodes, proto::GraphProto& graph);

/// Adds the weights to the model: packed where MatMulNBits or GatherBlockQuantized can read them,
/// and otherwise as int8. A QuantizeLinear to such a type gets it as its `output_dtype`, and gives
/// int8 too. Throws Error where that would show: at an output, or in arithmetic.
void add_narrow_weights(CheckedModel& model, NarrowTensors weights);

}  // namespace tw::onnx
