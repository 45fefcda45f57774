#include "driver/tiled/graph_cache.h"

#include "support/error.h"

namespace tw::driver {
namespace {

constexpr std::size_t kMostVariants = 8;

std::vector<std::string> names_in(const graph::InputTypes& types) {
  std::vector<std::string> names;
  names.reserve(types.size());
  for (const auto& entry : types) names.push_back(entry.first);
  return names;
}

}  // namespace

std::optional<graph::Graph> GraphCache::specialize(const Variant& variant,
                                                   const graph::InputTypes& types) const {
  if (variant.given != names_in(types)) return {};
  try {
    return passes::specialize(variant.graph, types, source_.folder());
  } catch (const Error&) {  // An import at these types says it better, or takes another path.
    return {};
  }
}

graph::Graph GraphCache::at(const graph::InputTypes& types, const std::function<void()>& poll) {
  for (auto variant = variants_.begin(); variant != variants_.end(); ++variant) {
    if (auto graph = specialize(*variant, types)) {
      variants_.splice(variants_.begin(), variants_, variant);
      return std::move(*graph);
    }
  }
  const auto legalized = [&](const graph::Graph& imported) {
    if (poll) poll();
    return passes::legalize(imported, supports_);
  };
  std::optional<graph::Graph> symbolic;
  if (!needs_static_shapes_) symbolic = source_.import_symbolic(types, decisions_);
  if (symbolic) {
    Variant fresh{names_in(types), legalized(*symbolic)};
    symbolic.reset();
    keep_(fresh.graph, variants_.empty());
    if (auto graph = specialize(fresh, types)) {
      variants_.push_front(std::move(fresh));
      if (variants_.size() > kMostVariants) variants_.pop_back();
      return std::move(*graph);
    }
  }
  graph::Graph graph = legalized(source_.import_piece(types, decisions_));
  needs_static_shapes_ = variants_.empty();
  return graph;
}

}  // namespace tw::driver
