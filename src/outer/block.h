#pragma once

#include <variant>

#include "import/onnx/conversion.h"
#include "import/onnx/model.h"

namespace tw::outer {

using Sequence = std::vector<Tensor>;
using Value = std::variant<Tensor, Sequence>;
using Values = std::vector<Value>;

/// The nodes of a model, a branch or a loop's body, as steps in order.
struct Block {
  struct OwnNode {
    const onnx::SourceNode* source;
    std::vector<Block> branches;
  };
  struct Step {
    std::variant<onnx::Model, OwnNode> work;
    /// The values of this block that no later step needs.
    std::vector<std::string> dead = {};
  };
  std::vector<Step> steps;
};

/// Nothing if the model has no node that the outer executor must run.
std::optional<Block> cut_into_pieces(const onnx::CheckedModel& model);

}  // namespace tw::outer
