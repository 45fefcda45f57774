#pragma once

#include <list>

#include "driver/core/model_source.h"
#include "driver/tiled/engine.h"

namespace tw::driver {

/// Imports and legalises a model once, and gives its graph at any shapes. It imports again only
/// where a guard fails, such as "the length is not 1".
class GraphCache {
 public:
  /// `may_stay_unfolded` says whether the graphs go straight to `tiled::lower`.
  GraphCache(const ModelSource& source, Engine& engine, bool may_stay_unfolded)
      : source_(source), engine_(engine), may_stay_unfolded_(may_stay_unfolded) {}

  /// Its first inputs are those of `types`. It is valid until the next call. `poll` is called
  /// between steps. Throws outer::Undecided.
  Engine::SharedGraph at(const graph::InputTypes& types, const graph::Decisions& decisions,
                         const Poll& poll);

 private:
  struct Variant {
    std::vector<std::string> given;  // Which of the inputs.
    graph::Decisions decisions;      // Those that are lists of sizes are only an example.
    graph::Graph graph;
    std::shared_ptr<graph::Graph> resized;
  };

  Engine::SharedGraph specialize(const Variant& variant, const graph::InputTypes& types,
                                 const graph::Decisions& decisions) const;
  graph::Graph legalized(const graph::Graph& imported, const Poll& poll) const;
  bool may_add_weights(const graph::Decisions& decisions);

  const ModelSource& source_;
  Engine& engine_;
  bool may_stay_unfolded_;
  std::list<Variant> variants_;  // The most recently used first.
  /// The paths through the model that have added weights to the engine.
  std::vector<graph::Decisions> paths_;
  /// Whether only a static import has been able to follow the model.
  bool needs_static_shapes_ = false;
};

}  // namespace tw::driver
