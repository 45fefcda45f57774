#pragma once

#include <functional>
#include <span>
#include <string>

#include "graph/graph.h"
#include "graph/signature.h"
#include "import/onnx/nodes.h"

namespace tw::onnx {

/// What an import knew when a node failed.
struct FailedImport {
  std::span<const SourceNode> nodes;  // The last is the one that failed.
  std::span<const graph::InputSpec> inputs;
  const graph::InputTypes& input_types;
  /// Null for a tensor that is not defined yet.
  std::function<const graph::Value*(const std::string&)> find;
};

/// Exporters trace one example, and often leave its sizes in a Reshape though the inputs are
/// symbolic. If that is the likely cause, gives the lines to add to the error; otherwise nothing.
std::string explain_baked_size(const FailedImport& failure);

}  // namespace tw::onnx
