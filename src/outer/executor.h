#pragma once

#include <functional>
#include <memory>

#include "import/onnx/model.h"

/// Runs what no one graph can hold: loops, sequences, random values, and operators whose data
/// decides their shape. It cuts a model into pieces around those, and a target runs each piece.
namespace tw::outer {

struct Block;

/// Decides a run's random values. A node with a seed of its own does not use the session's.
struct Draws {
  std::uint64_t session = 0;
  std::uint64_t run = 0;
};

struct Target {
  /// The same piece has the same address each time. Its inputs may have any types.
  std::function<NamedTensors(const onnx::Model& piece, const NamedTensors& inputs)> run;
  /// If it is set, it is called often between pieces, and may throw.
  std::function<void()> poll = {};
};

class Executor {
 public:
  /// Nothing if the whole model is one piece. Its matrices must have been taken by now, if ever.
  static std::optional<Executor> for_model(const onnx::Model& model);

  NamedTensors run(const NamedTensors& inputs, const Target& target, Draws draws) const;

  /// The nodes that it runs itself.
  std::vector<graph::Origin> own_nodes() const;
  int piece_count() const;

 private:
  Executor(onnx::Model model, std::shared_ptr<const Block> block)
      : model_(std::move(model)), block_(std::move(block)) {}

  onnx::Model model_;  // The block points to its nodes.
  std::shared_ptr<const Block> block_;
};

}  // namespace tw::outer
