#pragma once

#include <list>
#include <variant>

#include "import/onnx/conversion.h"
#include "import/onnx/model.h"

namespace tw::outer {

using Sequence = std::vector<Tensor>;
/// Copies share their list, until one of them changes it.
using SharedSequence = std::shared_ptr<Sequence>;
using Value = std::variant<Tensor, SharedSequence>;
using Values = std::vector<Value>;

/// The nodes of a model, a branch or a loop's body, as steps in order.
struct Block {
  struct OwnNode {
    std::shared_ptr<const onnx::SourceNode> source;
    std::vector<Block> branches;
  };
  struct Step {
    std::variant<onnx::Model, OwnNode> work;
    /// The values of this block that no later step needs.
    std::vector<std::string> dead = {};
  };
  std::list<Step> steps;
};

/// Nothing if the model has no node that the outer executor must run.
std::optional<Block> cut_into_pieces(const onnx::CheckedModel& model);

/// The model, cut so that the tensor is known before any piece that reads it is compiled.
Block cut_at(onnx::CheckedModel model, const std::string& deciding);

}  // namespace tw::outer
