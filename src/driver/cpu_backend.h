#pragma once

#include "driver/backend.h"
#include "driver/cpu_engine.h"
#include "driver/graph_cache.h"

namespace tw::driver {

class CpuBackend : public Backend {
 public:
  CpuBackend(const ModelFile& model, const Options& options, cpu::Weights::Policy policy);
  CpuBackend(const ModelFile& model, const Options& options);

  const std::vector<graph::InputSpec>& inputs() const override { return source_.inputs(); }
  std::vector<graph::OutputSpec> outputs() const override { return source_.outputs(); }
  NamedTensors seeded_inputs(const graph::InputTypes& types) const override {
    return source_.seeded(types);
  }

  void prepare(const graph::InputTypes& types, const NamedTensors& inputs,
               const Hooks& hooks) override;
  NamedTensors run(const NamedTensors& inputs, const Hooks& hooks) override;
  DType precision_for(const graph::Graph& model) const override;
  std::optional<std::string> skipping_mask() const override { return mask_; }
  /// How many of the last run's products computed in each type.
  const std::map<DType, int>& products() const { return products_; }
  void replace_threads() override { engine_.replace_threads(); }

  void write_report(const std::filesystem::path& path, std::optional<double> seconds) override;
  void write_trace(const std::filesystem::path& path) override;

  // For other programs on the same weights and threads.
  ModelSource& source() { return source_; }
  CpuEngine& engine() { return engine_; }

 private:
  CpuEngine::Key key_for(const graph::InputTypes& types, const NamedTensors& inputs) const;
  GraphCache& graphs_for(const graph::Decisions& decisions);
  cpu::Executable& executable(const CpuEngine::Key& key, const Poll& poll);

  const std::string title_;
  const DType precision_;
  ModelSource source_;
  std::optional<std::string> mask_;
  std::map<DType, int> products_;
  CpuEngine engine_;
  std::list<GraphCache> graphs_;  // For each set of decisions, the newest first.
};

}  // namespace tw::driver
