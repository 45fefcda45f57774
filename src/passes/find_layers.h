#pragma once

#include <map>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace tw::passes {

/// `count` consecutive runs of `period` nodes that can share one body. Values are named by their
/// ids in the first layer.
struct Layers {
  int start = 0;
  int period = 0;
  int count = 0;
  struct Carried {
    graph::ValueId initial;
    int producer;  // The node, within a layer, whose result the next layer reads instead.
    bool operator==(const Carried&) const = default;
  };
  std::vector<Carried> carried = {};
  /// For a (node within a layer, operand) that reads a carried value, its index in `carried`.
  std::map<std::pair<int, int>, int> carried_uses = {};
  /// Nodes, within a layer, whose last result is read after the layers.
  std::vector<int> escaping = {};

  int node(int layer, int offset) const { return start + layer * period + offset; }
  int end() const { return node(count, 0); }
};

/// The layers whose rolling removes the most nodes, among those that hold a matrix product or are
/// too long to be worth leaving unrolled.
std::optional<Layers> find_layers(const graph::Graph& graph);

}  // namespace tw::passes
