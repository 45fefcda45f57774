#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "graph/graph.h"

namespace tw::passes {

/// A graph as a sequence of blocks, between which it may be cut for a pipeline. A block is one
/// layer of a Repeat, or else an operator such as a product or a norm with the light work that
/// follows.
///
/// Light work on the inputs alone, such as making a mask, belongs to no block. Each part that needs
/// it repeats it.
class Blocks {
 public:
  struct Start {
    std::size_t node;
    int layer = 0;  // If the node is a Repeat.
  };
  /// Some consecutive blocks, as a graph of their own.
  struct Part {
    /// Its first inputs come from the part before, and its first outputs go to the next. A value
    /// that skips a part passes through it.
    graph::Graph graph;
    std::size_t received = 0;
    std::size_t sent = 0;
    /// For each of its other inputs and outputs, an index among those of the whole graph.
    std::vector<std::int32_t> inputs = {};
    std::vector<std::int32_t> outputs = {};
    /// For each of its nodes that comes from the whole graph, the index here and the place there.
    std::vector<std::pair<std::size_t, Start>> sources = {};
  };

  /// `graph` must outlive it. Every graph has at least one block.
  explicit Blocks(const graph::Graph& graph);

  int count() const { return static_cast<int>(starts_.size()); }
  const Start& start(int block) const { return starts_[block]; }
  /// For a Repeat, that of its first layer.
  int block_of(std::size_t node) const { return first_blocks_[node]; }
  /// What a cut before the block has to pass on.
  std::vector<graph::Value> crossing(int block) const;

  /// Blocks [first, end), of which any past the last are ignored.
  Part part(int first, int end) const;

 private:
  class PartBuilder;
  struct Life {
    int made = 0;
    int last_read = 0;
    bool is_early = true;  // It follows from the inputs by light work.
    bool is_images = false;
    bool is_wide = false;
  };

  void add_node(std::size_t index);
  std::vector<graph::ValueId> crossing_ids(int block) const;

  const graph::Graph& graph_;
  std::vector<Start> starts_;
  std::vector<int> first_blocks_;  // Of each node.
  IdVector<graph::ValueId, Life> lives_;
};

}  // namespace tw::passes
