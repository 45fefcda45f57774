#pragma once

#include <set>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace tw::passes {

/// How an exported decoder makes its cache from its tokens. Two runs of it compute a token's keys
/// and values alike if they have the same steps and the same operands at that token.
struct CacheRecipe {
  /// Each node on the way, with where its operands come from, and without its sizes.
  std::vector<std::string> steps;
  /// The operands that are constants.
  std::vector<Tensor> constants;
  /// Its outputs are the operands that follow from positions and sizes, such as angles and masks.
  graph::Graph positional;
  /// The same without the masks, whose cost grows with the length.
  graph::Graph without_masks;
};

/// The names of an export's inputs and outputs. Any other input is a weight.
struct CacheRoles {
  std::set<std::string> data;  // The tokens and the pasts.
  std::set<std::string> positional;
  std::set<std::string> presents;
};

CacheRecipe find_cache_recipe(const graph::Graph& graph, const CacheRoles& roles);

/// Whether an operand of a run with `keys` tokens in all is the start of that of a run with more.
/// A bias on attention's scores may differ by a constant in each row, since Softmax cancels that.
bool is_start_of(const Tensor& shorter, std::int64_t keys, const Tensor& longer,
                 std::int64_t more_keys);

}  // namespace tw::passes
