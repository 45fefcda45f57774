#pragma once

#include "driver/backend.h"
#include "driver/cpu_engine.h"
#include "driver/graph_cache.h"

namespace tw::driver {

class CpuBackend : public Backend {
 public:
  CpuBackend(const ModelFile& model, const Options& options, cpu::Weights::Policy policy);
  CpuBackend(const ModelFile& model, const Options& options);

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
  std::optional<std::string> skipping_mask() const override { return mask_; }
  outer::Draws draws() const override { return draws_; }
  /// How many of the last run's products computed in each type.
  const std::map<DType, int>& products() const { return products_; }
  void replace_threads() override { engine_.replace_threads(); }

  void write_report(const std::filesystem::path& path, std::optional<double> seconds) override;
  void write_trace(const std::filesystem::path& path) override;

  // For other programs on the same weights and threads.
  ModelSource& source() { return whole_.source; }
  CpuEngine& engine() { return engine_; }

 private:
  /// The whole model, or what the outer executor runs at once.
  struct Piece {
    ModelSource source;
    std::list<GraphCache> graphs = {};  // For each set of decisions, the newest first.
  };

  CpuEngine::Key key_for(const graph::InputTypes& types, const NamedTensors& inputs) const;
  GraphCache& graphs_for(Piece& piece, const graph::Decisions& decisions);
  cpu::Executable& executable(Piece& piece, const CpuEngine::Key& key, const Poll& poll);
  NamedTensors run_piece(Piece& piece, CpuEngine::Key key, const NamedTensors& inputs,
                         const Hooks& hooks);

  const std::string title_;
  const Options options_;
  const DType precision_;
  graph::InputTypes last_types_;
  Piece whole_;
  std::optional<std::string> mask_;
  std::map<DType, int> products_;
  CpuEngine engine_;
  std::optional<outer::Executor> outer_;
  std::map<const onnx::Model*, Piece> pieces_;
  outer::Draws draws_;
};

}  // namespace tw::driver
