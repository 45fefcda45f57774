#pragma once

#include <string>
#include <vector>

#include "import/onnx/tensors.h"

namespace tw::onnx {

inline constexpr int kOldestOpset = 7;
inline constexpr int kNewestOpset = 29;

struct SourceNode {
  proto::NodeProto proto;
  /// The standard opset of the model or the function that it stood in, or 0 if there is none.
  std::int64_t opset;

  /// Its tensors have names that no others in the model have.
  struct Branch {
    std::vector<SourceNode> nodes;
    std::vector<std::string> outputs;
    std::vector<std::string> inputs = {};
    // As far as they are declared.
    std::vector<proto::TypeProto> input_types = {};
    std::vector<proto::TypeProto> output_types = {};
  };
  /// For an If: then, and else. For a Loop or a Scan: its body.
  std::vector<Branch> branches = {};
  /// Its inputs, and whatever its branches read.
  std::vector<std::string> reads() const;
};

/// Calls `visit` on each node, and on those in its branches.
template <class Nodes, class Visit>
void for_each_node(Nodes& nodes, const Visit& visit) {
  for (auto& node : nodes) {
    visit(node);
    for (auto& branch : node.branches) for_each_node(branch.nodes, visit);
  }
}

bool is_standard(const std::string& domain);
/// With its domain in front, unless that is the standard one.
std::string operator_of(const proto::NodeProto& node);

/// Whether only the outer executor runs it, whatever its operands: a loop, an operator on
/// sequences, or one that draws random values.
bool is_outer_operator(const std::string& name);

/// Takes the nodes of the model's graph, with each call of a local function replaced by its body.
/// The weights of branches move to that graph.
/// Throws Error for a function that calls itself, and past the limits on nodes and nesting.
std::vector<SourceNode> take_nodes(proto::ModelProto& model);

/// Puts each node after those whose results it reads, and otherwise keeps their order. Throws Error
/// for a cycle.
std::vector<SourceNode> in_running_order(std::vector<SourceNode> nodes);

}  // namespace tw::onnx
