#pragma once

#include "graph/signature.h"
#include "tiled/token_rows.h"

namespace tw::tiled {

/// For each value, whether it starts with the [sequences, length] of the input called `mask`.
///
/// Equal sizes do not show that: a text of four tokens may be scored against four other things. So
/// the axes of whatever has those sizes are followed through the graph. They are the tokens' if an
/// input `declared` them with the mask's names, or if somewhere the mask is applied along them.
IdVector<graph::ValueId, bool> find_token_tensors(const graph::Graph& graph,
                                                  std::span<const graph::InputSpec> declared,
                                                  const std::string& mask, const TokenGrid& grid);

}  // namespace tw::tiled
