#pragma once

#include "targets/ipu21/mid/operators.h"

namespace tw::ipu::mid {

using graph::Graph;
using graph::Node;
using GraphId = graph::ValueId;

/// One graph: the model, or the body of a Repeat.
class Scope {
 public:
  Scope(Planner& planner, const OperatorNames& names, const Graph& graph,
        const graph::Repeat* repeat);
  void bind(GraphId id, Source source);

  const Source& source(GraphId id);
  /// Converted once, however many read it so.
  const Source& source(GraphId id, DType dtype);

  /// What the value is computed in. Moving it keeps the type that it is stored in. Only indices
  /// from the host are integers, and F16 would not hold them.
  DType dtype_of(GraphId id) const;

  void plan_nodes();

 private:
  void start(const Node& node);

  std::vector<Source> sources(const Node& node, DType dtype);

  /// Lets a failed check find this value.
  void name_result(GraphId id);

  /// The result of the first few `nodes`, which run as one, and how many they are.
  struct Planned {
    Source result;
    std::size_t nodes = 1;
  };

  Planned plan_next(std::span<const Node> nodes);
  DType operand_type(const Node& product) const;

  /// Whether the second node is the only reader of the first, and computes in the same type.
  bool feeds_next(std::span<const Node> nodes) const;
  bool is_norm_of_product(std::span<const Node> nodes);

  /// The product decides which tiles do the norm.
  Planned plan_norm_and_product(std::span<const Node> nodes);

  /// SiLU, and its product with another value.
  std::optional<Source> try_gate(std::span<const Node> nodes);

  /// The sum of each window, divided by a number. Its own sums are F32.
  std::optional<Source> try_average_pool(std::span<const Node> nodes);
  Source plan_window(const Node& node, float scale);

  /// For a kernel that can widen its operand by itself.
  const Source& no_wider_than(GraphId id, DType dtype);
  Source plan_reduction(const Node& node, Reduction reduction);
  Source plan_any_norm(const Node& node, const graph::Norm& op);
  Planned plan_matmul_node(std::span<const Node> nodes, const PendingNorm* norm = nullptr);

  /// What `node` adds to `sum`, if nothing else reads that and the exchange can fetch the other.
  std::optional<Source> addend_of(const Node& node, GraphId sum);
  Source plan_node(const Node& node);
  Source plan_function(Function function, const Node& node);

  /// Widening waits for a reader that needs it.
  Source plan_cast(GraphId id, DType to);
  bool joins_bias(const Shape& shape, DType dtype);

  /// Which operand of the first node is a bias, if the second is a GELU that could take it.
  std::optional<int> bias_before_gelu(std::span<const Node> nodes) const;
  std::optional<Source> try_bias_gelu(std::span<const Node> nodes);
  Source look_up(const Source& data, graph::BlockTable table, const Shape& shape);

  /// A new value that holds `x`, and that nothing else reads. Images stay in their panels.
  ValueId private_copy(const Source& x, const char* role);

  /// What `private_copy` made of `x`.
  Source held_in(ValueId value, const Source& x);

  /// Makes the last kernel write `carried` itself, if it computes `next` in that layout.
  bool update_in_place(const Source& next, ValueId carried);
  void plan_repeat(const Node& node, const graph::Repeat& repeat);

  Planner& planner_;
  const OperatorNames& names_;
  const Graph& graph_;
  const graph::Repeat* repeat_;
  IdVector<GraphId, std::optional<Source>> sources_;
  IdVector<GraphId, std::optional<Source>> converted_;  // To the other of F16 and F32.
  IdVector<GraphId, int> uses_;
  IdVector<GraphId, bool> is_slid_over_;
};

}  // namespace tw::ipu::mid
