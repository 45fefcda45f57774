#pragma once

#include <functional>

#include "graph/graph.h"

/// Telling weights apart, so that a model's programs can share them.
namespace tw::tiled {

/// A name that only equal tensors have in common.
std::string digest_of(const Tensor& tensor);
std::string text_of(const Strided& layout);

/// Offers `adopt` each of the graph's constant matrices, by its digest. Those that it takes become
/// weights, so that the graph can be kept without them.
void offer_matrices(graph::Graph& graph,
                    const std::function<bool(const std::string& name, const Tensor&)>& adopt);

}  // namespace tw::tiled
