#pragma once

#include <functional>
#include <memory>

#include "import/onnx/model.h"

/// Runs what no one graph can hold: loops, sequences, random values, and shapes or conditions that
/// depend on data. It cuts a model into pieces around those, and a target runs each piece.
namespace tw::outer {

struct Block;

/// Decides a run's random values. A node with a seed of its own does not use the session's.
struct Draws {
  std::uint64_t session = 0;
  std::uint64_t run = 0;
};

/// For a new session: by chance, or what `seed_new_sessions` last gave in this process.
Draws first_draws();
void seed_new_sessions(std::uint64_t seed);

/// What a target throws for a model whose graph depends on the value of this tensor.
struct Undecided {
  std::string tensor;
};
/// Throws that, if the importer has said so.
void require_decided(const graph::Graph& graph);

/// Those of a piece's inputs that decide its graph.
graph::Decisions decisions_among(const NamedTensors& inputs, const onnx::Model& piece);

struct Target {
  /// Its inputs may have any types. The same piece has the same address each time, until this
  /// throws Undecided: smaller pieces then replace it.
  std::function<NamedTensors(const onnx::Model& piece, const NamedTensors& inputs)> run;
  /// If it is set, it is called often between pieces, and may throw.
  std::function<void()> poll = {};
};

class Executor {
 public:
  /// Nothing if the whole model may be one piece. Its matrices must have been taken by now, if
  /// ever.
  static std::optional<Executor> for_model(const onnx::Model& model);
  /// For a model that has turned out not to be.
  Executor(const onnx::Model& model, const Undecided& reason);

  NamedTensors run(const NamedTensors& inputs, const Target& target, Draws draws);

  /// The nodes that it runs itself.
  std::vector<graph::Origin> own_nodes() const;

 private:
  Executor(const onnx::Model& model, Block block);

  std::vector<std::string> outputs_;
  std::shared_ptr<Block> block_;
};

}  // namespace tw::outer
