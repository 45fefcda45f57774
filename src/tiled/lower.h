#pragma once

#include <functional>

#include "graph/graph.h"
#include "tiled/program.h"

namespace tw::tiled {

/// The weights that all of a model's programs share, by name.
struct WeightSource {
  std::function<TensorType(const std::string&)> type;
  std::function<Tensor(const std::string&)> contents;
};

inline Tensor contents_of(const Buffer& constant, const WeightSource& weights) {
  return constant.contents ? *constant.contents : weights.contents(constant.weight_name);
}

/// Whether the operator has a kind of Work, or needs none. For `passes::legalize`.
bool supports(const graph::Op& op);

/// Which kernels a target has.
enum class Repertoire : std::uint8_t {
  /// None for groups within one convolution, a reduction of dense columns, a norm whose gain is
  /// broadcast, a running sum, a sort or a scatter.
  kBasic,
  kFull,
};

/// Turns a graph with static shapes into operators on views, with no tasks yet. Its first `inputs`
/// inputs are the program's, and the others are weights. What follows from those alone is folded.
Program lower(const graph::Graph& graph, std::size_t inputs, const WeightSource& weights,
              Repertoire repertoire = Repertoire::kFull);

}  // namespace tw::tiled
