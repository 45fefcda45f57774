#pragma once

#include <list>

#include "driver/ipu21/background_compiler.h"
#include "driver/ipu21/ipu_program.h"

namespace tw::driver {

/// A model or a package on the simulator. A chip's memory is large, so only one is kept loaded.
class Ipu21Backend : public Backend {
 public:
  Ipu21Backend(const ModelFile& model, Options options);

  const std::vector<graph::InputSpec>& inputs() const override { return inputs_; }
  std::vector<graph::OutputSpec> outputs() const override;
  ModelInfo info() const override { return source_ ? source_->info() : ModelInfo(); }
  NamedTensors read_inputs(const InputFiles& files) const override;
  NamedTensors seeded_inputs(const graph::InputTypes& types) const override;

  void prepare(const graph::InputTypes& types, const NamedTensors& inputs,
               const Hooks& hooks) override;
  NamedTensors run(const NamedTensors& inputs, const Hooks& hooks) override;
  DType precision_for(const graph::Graph& model) const override;
  void replace_threads() override { compiler_.forget_thread(); }

  std::int64_t cycles() override { return timing_.total; }
  std::string audit() override;
  void write_report(const std::filesystem::path& path, std::optional<double> seconds) override;
  void write_trace(const std::filesystem::path& path) override;

  /// Once it has been prepared.
  IpuProgram& program() { return program_.value(); }
  /// Of the last run.
  const ipu::PipelineTiming& timing() const { return timing_; }
  /// What the last compile found, without its package. Nothing if the model is a package.
  const std::optional<Compiled>& compiled() const { return compiled_; }

 private:
  struct Stored {
    graph::InputTypes types;
    std::string bytes;
  };

  void load_package(const ModelFile& model);
  std::string compile(const graph::InputTypes& types, const NamedTensors& inputs, bool adds_sample,
                      const Hooks& hooks);
  void load(const std::string& bytes, const graph::InputTypes& types);

  const std::string title_;
  const Options options_;
  std::optional<ModelSource> source_;  // Empty if the model is a package.
  std::vector<graph::InputSpec> inputs_;
  std::optional<IpuProgram> program_;
  graph::InputTypes loaded_types_;
  NamedTensors given_;        // What the command line's files hold.
  std::list<Stored> stored_;  // The other packages, the most recently used first.
  std::optional<Compiled> compiled_;
  ipu::PipelineTiming timing_;
  BackgroundCompiler compiler_;  // Last, so that it is joined before what it reads is destroyed.
};

}  // namespace tw::driver
