#pragma once

#include <array>
#include <functional>
#include <optional>

#include "graph/graph.h"
#include "graph/signature.h"

namespace tw::passes {

/// `symbols_at` for a model whose input shapes are linear in two sizes, such as a decoder's past
/// and its new tokens. It saves listing every input's type at each position.
class LinearSymbols {
 public:
  using Sizes = std::array<std::int64_t, 2>;

  /// The graph was imported at `types(example)`.
  LinearSymbols(const graph::Graph& graph,
                const std::function<graph::InputTypes(const Sizes&)>& types, const Sizes& example);

  /// Nothing if a size that the graph has fixed differs from the example's.
  std::optional<Shape> at(const Sizes& sizes) const;

 private:
  Sizes example_;
  std::optional<Shape> at_example_;
  std::array<std::optional<Shape>, 2> at_one_more_;
};

}  // namespace tw::passes
