#pragma once

#include <optional>
#include <string>

#include "graph/graph.h"

/// A model on the reference interpreter, with its tensors by name.
namespace tw::driver {

NamedTensors run_reference(const graph::Graph& model, const NamedTensors& inputs);

inline constexpr const char* kNoDivergence = "no node computes it";

/// Words that name the first node whose tensor, as a target has `probed` it, is too far from the
/// reference's, or else the node that makes `output`, if the model has one.
std::optional<std::string> first_divergence(const graph::Graph& model, const NamedTensors& inputs,
                                            const NamedTensors& probed, const std::string& output,
                                            double min_cosine);

}  // namespace tw::driver
