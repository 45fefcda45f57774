#include "driver/tiled/graph_cache.h"

#include "passes/passes.h"
#include "support/error.h"
#include "tiled/fold_weights.h"

namespace tw::driver {
namespace {

constexpr std::size_t kMostVariants = 16;

std::vector<std::string> names_in(const graph::InputTypes& types) {
  std::vector<std::string> names;
  names.reserve(types.size());
  for (const auto& entry : types) names.push_back(entry.first);
  return names;
}

/// Whether they differ only in what symbols stand for.
bool take_same_path(const graph::Decisions& a, const graph::Decisions& b) {
  return std::ranges::equal(a, b, [](const auto& x, const auto& y) {
    return x.first == y.first && x.second.type() == y.second.type() &&
           (graph::is_list_of_sizes(x.second) || x.second == y.second);
  });
}

}  // namespace

Engine::SharedGraph GraphCache::specialize(const Variant& variant, const graph::InputTypes& types,
                                           const graph::Decisions& decisions) const {
  if (variant.given != names_in(types) || !take_same_path(variant.decisions, decisions)) return {};
  std::optional<Shape> symbols = passes::symbols_at(variant.graph, types);
  if (!symbols) return {};
  for (const auto& [name, tensor] : decisions) {
    if (graph::is_list_of_sizes(tensor))
      std::ranges::copy(tensor.to<std::int64_t>(), std::back_inserter(*symbols));
  }
  try {
    const auto values = variant.graph.symbols->evaluate(*symbols);
    if (!values) return {};
    if (may_stay_unfolded_ && passes::resize(*variant.resized, variant.graph, *values))
      return variant.resized;
    auto graph = passes::specialize(variant.graph, *values, source_.folder());
    return graph ? std::make_shared<graph::Graph>(std::move(*graph)) : nullptr;
  } catch (const Error&) {  // An import at these types says it better, or takes another path.
    return {};
  }
}

graph::Graph GraphCache::legalized(const graph::Graph& imported, const Poll& poll) const {
  outer::require_decided(imported);
  if (poll) poll();
  return passes::legalize(imported, [&](const graph::Op& op) { return engine_.supports(op); });
}

/// A weight is never freed, so only the first graph of the first few paths adds any.
bool GraphCache::may_add_weights(const graph::Decisions& decisions) {
  constexpr std::size_t kMostPaths = 3;  // Enough for both branches of an If.
  const auto is_same = [&](const graph::Decisions& path) {
    return take_same_path(path, decisions);
  };
  if (paths_.size() == kMostPaths || std::ranges::any_of(paths_, is_same)) return false;
  paths_.push_back(decisions);
  return true;
}

Engine::SharedGraph GraphCache::at(const graph::InputTypes& types,
                                   const graph::Decisions& decisions, const Poll& poll) {
  for (auto variant = variants_.begin(); variant != variants_.end(); ++variant) {
    if (auto graph = specialize(*variant, types, decisions)) {
      variants_.splice(variants_.begin(), variants_, variant);
      return graph;
    }
  }
  std::optional<graph::Graph> symbolic;
  if (!needs_static_shapes_) symbolic = source_.import_symbolic(types, decisions);
  if (symbolic) {
    symbolic = legalized(*symbolic, poll);
    Variant fresh{names_in(types),
                  decisions,
                  tiled::fold_weights(*symbolic, types.size(), engine_.weights()),
                  {}};
    symbolic.reset();
    engine_.adopt_matrices(fresh.graph, may_add_weights(decisions));
    fresh.resized = std::make_shared<graph::Graph>(fresh.graph);
    if (auto graph = specialize(fresh, types, decisions)) {
      variants_.push_front(std::move(fresh));
      if (variants_.size() > kMostVariants) variants_.pop_back();
      return graph;
    }
  }
  auto graph =
      std::make_shared<graph::Graph>(legalized(source_.import_piece(types, decisions), poll));
  needs_static_shapes_ = variants_.empty();
  return graph;
}

}  // namespace tw::driver
