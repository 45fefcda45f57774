#pragma once

#include <list>

#include "driver/core/model_source.h"
#include "passes/passes.h"

namespace tw::driver {

/// Imports and legalises a model once, and gives its graph at any shapes. It imports again only
/// where a guard fails, such as "the length is not 1".
class GraphCache {
 public:
  /// Sees a symbolic graph before it is kept, and whether that is the first.
  using Keep = std::function<void(graph::Graph& graph, bool is_first)>;

  GraphCache(const ModelSource& source, graph::Decisions decisions, passes::Supports supports,
             Keep keep)
      : source_(source),
        decisions_(std::move(decisions)),
        supports_(std::move(supports)),
        keep_(std::move(keep)) {}

  const graph::Decisions& decisions() const { return decisions_; }

  /// Its first inputs are those of `types`. `poll` is called between steps.
  graph::Graph at(const graph::InputTypes& types, const std::function<void()>& poll);

 private:
  struct Variant {
    std::vector<std::string> given;  // Which of the inputs.
    graph::Graph graph;
  };

  std::optional<graph::Graph> specialize(const Variant& variant,
                                         const graph::InputTypes& types) const;

  const ModelSource& source_;
  graph::Decisions decisions_;
  passes::Supports supports_;
  Keep keep_;
  std::list<Variant> variants_;  // The most recently used first.
  /// Whether only a static import has been able to follow the model.
  bool needs_static_shapes_ = false;
};

}  // namespace tw::driver
