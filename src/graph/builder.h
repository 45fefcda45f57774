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
///
/// With `symbols`, shapes may follow those. Ask for `dims` then: `shape` and `type` give plain
/// numbers, and so tie the graph to its example.
class Builder {
 public:
  explicit Builder(Folder folder = nullptr, std::shared_ptr<Symbols> symbols = nullptr);

  /// The origin of the nodes added from now on.
  void set_origin(Origin origin) { origin_ = std::move(origin); }
  const Origin& origin() const { return origin_; }
  /// Names a value, unless it has a name.
  void suggest_name(ValueId id, const std::string& name);

  void mark_wide(ValueId id) { graph_.values[id].wide = true; }

  ValueId input(std::string name, const TensorType& type);
  ValueId input(std::string name, DType dtype, const Dims& shape);
  ValueId constant(Tensor tensor, std::string name = {});
  /// A constant of type `dtype`, with the tensor's values. Float32 ones are not rounded to 16 bits.
  ValueId constant_of(DType dtype, const Tensor& tensor, std::string name = {});
  /// A constant of rank 0 with the element type of `like`.
  ValueId scalar(double value, ValueId like);
  void output(std::string name, ValueId value);
  /// The caller will not use the value again. A large constant that no node reads is then freed.
  void release(ValueId id);

  /// `sizes` are the operator's `sizes_in`, if any is symbolic.
  ValueId add(const Op& op, std::vector<ValueId> operands, const Dims& sizes = {});
  /// Adds the node as it is, without folding.
  std::vector<ValueId> add_node(const Op& op, std::vector<ValueId> operands,
                                const Dims& sizes = {});

  ValueId apply(Function function, std::vector<ValueId> operands);
  ValueId cast(ValueId x, DType to) { return add(Cast{to}, {x}); }
  ValueId reshape(ValueId x, const Dims& shape);
  ValueId strided(ValueId x, const Dims& shape, const Dims& strides, const Dim& offset = 0);
  ValueId transpose(ValueId x, const Shape& permutation);
  ValueId swap_axes(ValueId x, int a, int b);
  ValueId expand(ValueId x, const Dims& shape);
  ValueId slice(ValueId x, int axis, const Dim& start, const Dim& extent, std::int64_t step = 1);
  ValueId matmul(ValueId left, ValueId right);
  ValueId generate(Generate::Rule rule, DType dtype, const Dims& shape, const Dims& numbers);

  /// By value: adding to the graph moves its tables.
  Dims dims(ValueId id) const;
  Shape shape(ValueId id) const { return dims(id).pinned(); }
  TensorType type(ValueId id) const { return {dtype(id), shape(id)}; }
  int rank(ValueId id) const { return graph_.type(id).rank(); }
  DType dtype(ValueId id) const { return graph_.type(id).dtype; }
  /// At every shape that the graph holds for.
  bool same_type(ValueId a, ValueId b) const { return dtype(a) == dtype(b) && dims(a) == dims(b); }
  /// The elements of an integer or boolean tensor that is constant, or is a list of sizes.
  std::optional<Dims> elements(ValueId id) const;

  /// Its types are those of the example.
  const Graph& graph() const { return graph_; }
  /// Null for inputs and constants. Valid until the next node is added.
  const Node* producer(ValueId id) const;

  /// The graph, without anything that no output needs.
  Graph finish() &&;

 private:
  ValueId add_value(Value value, int producer);
  bool is_symbolic(const std::vector<ValueId>& operands, const Dims& sizes) const;
  ValueId add_simplified(const Op& op, std::vector<ValueId> operands, const Dims& sizes);
  std::optional<ValueId> without_empty_operands(const Op& op, std::vector<ValueId>& operands,
                                                const TensorType& result, const Dims& sizes);
  std::vector<TensorType> infer(const Op& op, const std::vector<ValueId>& operands) const;
  Dims infer_dims(const Op& op, const std::vector<ValueId>& operands, const Dims& sizes) const;
  std::vector<ValueId> append(const Op& op, std::vector<ValueId> operands, const Dims& sizes,
                              std::vector<TensorType> types);

  Folder folder_;
  Origin origin_;
  Graph graph_;
  IdVector<ValueId, int> producers_;  // An index into graph_.nodes, or -1.
  IdVector<ValueId, bool> is_read_;   // By a node or an output.
};

}  // namespace tw::graph
