#pragma once

#include <optional>
#include <span>

#include "import/onnx/nodes.h"

namespace tw::onnx {

/// Throws Error unless the node has the inputs, outputs and attributes that its operator takes in
/// its opset. The values of attributes are for the converters to check.
void check_form(const SourceNode& node);

/// Throws Error unless the node's inputs, of which the absent are empty, have types that it takes.
void check_types(const SourceNode& node, std::span<const std::optional<DType>> inputs);

}  // namespace tw::onnx
