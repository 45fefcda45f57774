#pragma once

#include <functional>
#include <span>
#include <string>

#include "graph/graph.h"
#include "graph/signature.h"
#include "onnx/tensors.h"

namespace tw::onnx {

/// What an import knew when a node failed.
struct FailedImport {
  const proto::GraphProto& graph;
  int node;
  std::span<const graph::InputSpec> inputs;
  std::span<const TensorType> input_types;
  /// Null for a tensor that is not defined yet.
  std::function<const graph::Value*(const std::string&)> find;
};

/// Exporters trace one example, and often leave its sizes in a Reshape though the inputs are
/// symbolic. If that is the likely cause, gives the lines to add to the error; otherwise nothing.
std::string explain_baked_size(const FailedImport& failure);

}  // namespace tw::onnx
