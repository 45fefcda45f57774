#pragma once

#include <span>

#include "graph/graph.h"
#include "import/onnx/limits.h"

namespace tw::onnx {

/// A few bytes of a model can ask for constants of any size. This refuses them before they are
/// made.
class FoldBudget {
 public:
  explicit FoldBudget(const FoldLimits& limits) : limits_(limits) {}

  /// Raises the limit for a tensor that the model itself stores.
  void allow_for(const TensorType& stored) {
    limits_.elements += FoldLimits::kElementsPerStoredElement * stored.count();
  }
  /// Accounts for a constant that is about to be made.
  void spend(const Shape& shape);
  /// Accounts for the operator, and computes it.
  Tensor fold(const graph::Op& op, std::span<const Tensor> operands);

 private:
  FoldLimits limits_;
  FoldLimits spent_{0, 0};
};

}  // namespace tw::onnx
