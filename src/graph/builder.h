#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace tw::graph {

/// Computes one operator on constants.
using Folder = std::function<Tensor(const Op& op, std::span<const Tensor> operands)>;

/// Appends type-checked nodes to a graph. Operators that change nothing are not added, and with a
/// folder neither are operators on constants. No node has an empty operand or result.
class Builder {
 public:
  explicit Builder(Folder folder = nullptr) : folder_(std::move(folder)) {}

  /// The origin of the nodes added from now on.
  void set_origin(Origin origin) { origin_ = std::move(origin); }
  /// Names a value, unless it has a name.
  void suggest_name(ValueId id, const std::string& name);

  void mark_wide(ValueId id) { graph_.values[id].wide = true; }

  ValueId input(std::string name, TensorType type);
  ValueId constant(Tensor tensor, std::string name = {});
  /// A constant of type `dtype`, with the tensor's values. Float32 ones are not rounded to float16.
  ValueId constant_of(DType dtype, const Tensor& tensor, std::string name = {});
  /// A constant of rank 0 with the element type of `like`.
  ValueId scalar(double value, ValueId like);
  void output(std::string name, ValueId value);

  ValueId add(const Op& op, std::vector<ValueId> operands);
  /// Adds the node as it is, without folding.
  std::vector<ValueId> add_node(const Op& op, std::vector<ValueId> operands);

  ValueId apply(Function function, std::vector<ValueId> operands);
  ValueId reshape(ValueId x, Shape shape);
  ValueId transpose(ValueId x, const Shape& permutation);
  ValueId swap_axes(ValueId x, int a, int b);
  ValueId expand(ValueId x, const Shape& shape);
  ValueId slice(ValueId x, int axis, std::int64_t start, std::int64_t extent,
                std::int64_t step = 1);
  ValueId matmul(ValueId left, ValueId right);

  /// By value: adding to the graph moves its tables.
  TensorType type(ValueId id) const { return graph_.type(id); }
  Shape shape(ValueId id) const { return graph_.type(id).shape; }
  int rank(ValueId id) const { return graph_.type(id).rank(); }
  DType dtype(ValueId id) const { return graph_.type(id).dtype; }

  const Graph& graph() const { return graph_; }
  /// Null for inputs and constants. Valid until the next node is added.
  const Node* producer(ValueId id) const;

  /// The graph, without anything that no output needs.
  Graph finish() &&;

 private:
  ValueId add_value(Value value, int producer);
  std::optional<ValueId> without_empty_operands(const Op& op, std::vector<ValueId>& operands,
                                                const TensorType& result);
  std::vector<TensorType> infer(const Op& op, const std::vector<ValueId>& operands) const;

  Folder folder_;
  Origin origin_;
  Graph graph_;
  IdVector<ValueId, int> producers_;  // An index into graph_.nodes, or -1.
};

}  // namespace tw::graph
