#pragma once

#include <memory>
#include <set>
#include <span>

#include "graph/builder.h"
#include "graph/signature.h"
#include "import/onnx/fold_budget.h"
#include "import/onnx/nodes.h"

namespace tw::onnx {

/// A model whose nodes suit their schemas and are in running order.
struct CheckedModel {
  std::vector<SourceNode> nodes;
  NamedTensors weights;
  std::map<std::string, TensorType> taken;  // Weights that have become inputs.
  std::vector<graph::InputSpec> inputs;
  std::vector<std::string> outputs;
  /// Tensors whose values decide the graph. In a piece they are inputs, and come as decisions too.
  std::set<std::string> deciding = {};

  FoldBudget budget(const FoldLimits& limits) const;
};

/// `name` is as `operator_of` gives it.
bool has_converter(const std::string& name);

/// With `symbols`, the input types are only an example, and the graph has a symbol for each
/// dimension that the model leaves open. After those come symbols for the sizes in its deciding
/// inputs.
graph::Graph convert_model(const CheckedModel& model, const graph::InputTypes& input_types,
                           const graph::Decisions* decisions, const FoldLimits& limits,
                           const std::shared_ptr<graph::Symbols>& symbols);

}  // namespace tw::onnx
