#pragma once

#include "driver/core/backend.h"
#include "driver/tiled/engine.h"
#include "driver/tiled/graph_cache.h"

namespace tw::driver {

/// A model on cpu or on cuda.
class TiledBackend : public Backend {
 public:
  TiledBackend(const ModelFile& model, const Options& options);

  const std::vector<graph::InputSpec>& inputs() const override { return whole_.source.inputs(); }
  std::vector<graph::OutputSpec> outputs() const override { return whole_.source.outputs(); }
  ModelInfo info() const override { return whole_.source.info(); }
  NamedTensors seeded_inputs(const graph::InputTypes& types) const override {
    return whole_.source.seeded(types);
  }

  void prepare(const graph::InputTypes& types, const NamedTensors& inputs,
               const Hooks& hooks) override;
  NamedTensors run(const NamedTensors& inputs, const Hooks& hooks) override;
  DType precision_for(const graph::Graph& model) const override;
  bool may_round_to_int8(const graph::Op& op) const override;
  std::optional<std::string> skipping_mask() const override { return mask_; }
  outer::Draws draws() const override { return draws_; }
  void round_weights(graph::Graph& model) const override { engine_->round_weights(model); }
  /// Of the last run, over all its pieces.
  const Recorded::Facts& facts() const { return facts_; }
  void replace_threads() override { engine_->replace_threads(); }

  void write_report(const std::filesystem::path& path, std::optional<double> seconds) override;
  void write_trace(const std::filesystem::path& path) override;

  // For other programs on the same weights and threads.
  ModelSource& source() { return whole_.source; }
  Engine& engine() { return *engine_; }

 private:
  /// The whole model, or what the outer executor runs at once.
  struct Piece {
    ModelSource source;
    int number = 0;
    std::optional<GraphCache> graphs = {};
  };

  Engine::Key key_for(const graph::InputTypes& types, const NamedTensors& inputs) const;
  void run_in_pieces_from_now_on(const outer::Undecided& reason);
  Recorded& recorded(Piece& piece, const Engine::Key& key, const Poll& poll);
  NamedTensors run_piece(Piece& piece, const Engine::Key& key, const NamedTensors& inputs,
                         const Hooks& hooks);
  NamedTensors run_in_pieces(const NamedTensors& inputs, const Hooks& hooks);

  const std::string title_;
  const Options options_;
  graph::InputTypes last_types_;
  Piece whole_;
  std::optional<std::string> mask_;
  Recorded::Facts facts_;
  std::unique_ptr<Engine> engine_;
  std::optional<outer::Executor> outer_;
  std::map<const onnx::Model*, Piece> pieces_;
  int last_piece_ = 0;
  outer::Draws draws_;
};

}  // namespace tw::driver
