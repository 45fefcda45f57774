#pragma once

#include <string>
#include <vector>

#include "import/onnx/tensors.h"

namespace tw::onnx {

inline constexpr int kOldestOpset = 11;
inline constexpr int kNewestOpset = 25;

struct SourceNode {
  proto::NodeProto proto;
  /// The standard opset of the model or the function that it stood in, or 0 if there is none.
  std::int64_t opset;
};

bool is_standard(const std::string& domain);

/// Takes the nodes of the model's graph, with each call of a local function replaced by its body.
/// Throws Error for a function that calls itself, and past the limits on nodes and nesting.
std::vector<SourceNode> take_nodes(proto::ModelProto& model);

/// Puts each node after those whose results it reads, and otherwise keeps their order. Throws Error
/// for a cycle.
std::vector<SourceNode> in_running_order(std::vector<SourceNode> nodes);

}  // namespace tw::onnx
