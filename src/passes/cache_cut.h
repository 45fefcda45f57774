#pragma once

#include <variant>

#include "passes/paging.h"

namespace tw::passes {

/// An export in two symbolic graphs, of which only the second knows how long the past is.
struct CacheCut {
  /// The first key that an attention sees. The first two are outputs of `positional`.
  struct Window {
    int mask;
    int keep;
    std::int64_t before;

    auto operator<=>(const Window&) const = default;
  };

  /// Its inputs are the tokens [batch], one for each of `rows`, and then weights.
  graph::Graph step;
  graph::Graph positional;
  /// Each is an output of `positional`, whose first sequence has a row's value, or a window.
  std::vector<std::variant<int, Window>> rows;
  /// The outputs of `positional` that say where the model writes a token's key and value.
  std::vector<int> starts;
};

/// Throws Unpageable.
CacheCut cut_cache(const Export& model);

}  // namespace tw::passes
