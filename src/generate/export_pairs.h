#pragma once

#include <set>

#include "passes/paging.h"

namespace tw::generate {

/// Finds the output that carries each of these inputs on to the next step. `pasts` grow with the
/// text, and `states` keep their size. The graph may have outputs alone, and names then decide.
/// Throws Error if an input has no such output.
std::vector<passes::Export::Carried> pair_with_outputs(const graph::Graph& graph,
                                                       const std::set<std::string>& pasts,
                                                       const graph::InputTypes& states);

}  // namespace tw::generate
