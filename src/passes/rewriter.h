#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "graph/builder.h"

namespace tw::passes {

using graph::Builder;
using graph::Graph;
using graph::Node;
using graph::ValueId;

/// Builds a new graph from parts of an old one, remembering what each old value became.
class Rewriter {
 public:
  /// Folds with the reference interpreter, and keeps the old graph's symbols.
  explicit Rewriter(const Graph& old);
  Rewriter(const Graph& old, Builder builder);

  Builder& builder() { return builder_; }

  /// Constants are copied on first use; anything else must have been bound.
  ValueId lookup(ValueId old);
  std::vector<ValueId> lookup(const std::vector<ValueId>& old);
  bool is_bound(ValueId old) const { return renamed_[old].has_value(); }
  void bind(ValueId old, ValueId now);

  void copy_input(ValueId old);
  void copy_inputs();
  void copy(const Node& node);
  /// Copies the outputs and hands over the graph.
  Graph finish() &&;

 private:
  const Graph& old_;
  Builder builder_;
  IdVector<ValueId, std::optional<ValueId>> renamed_;
};

/// Copies `graph`, offering each new value to `improve`, which returns it or a replacement.
Graph rewrite(const Graph& graph, const std::function<ValueId(Builder&, ValueId)>& improve);

}  // namespace tw::passes
