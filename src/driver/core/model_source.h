#pragma once

#include <optional>
#include <string>
#include <vector>

#include "import/builtin/builtin.h"
#include "import/hub/checkpoint.h"
#include "outer/executor.h"

namespace tw::driver {

/// Where a model or a package is.
struct ModelFile {
  /// A path or "builtin:NAME". With bytes, only what messages and reports call it.
  std::string name;
  /// They need to last only until it has been loaded.
  std::optional<std::string_view> bytes = {};

  bool is_package() const;
  bool is_builtin() const;
  const BuiltinEncoder& builtin() const;
  /// Whether it is a folder, a GGUF file or a built-in decoder.
  bool is_checkpoint() const;
  hub::Checkpoint checkpoint() const;
};

graph::InputTypes types_of(const NamedTensors& tensors);

/// An ONNX model or a built-in one, whose shapes may still be symbolic.
class ModelSource {
 public:
  explicit ModelSource(const ModelFile& model, onnx::ExternalData data = onnx::ExternalData::kRead);

  /// A piece of a model.
  explicit ModelSource(const onnx::Model& piece) : file_(piece), inputs_(piece.inputs()) {}

  /// If the model has to run piece by piece. Call it after `take_matrices`.
  std::optional<outer::Executor> outer_executor() const;
  outer::Executor outer_executor(const outer::Undecided& reason) const {
    return {file_.value(), reason};
  }

  const std::vector<graph::InputSpec>& inputs() const { return inputs_; }
  std::vector<graph::OutputSpec> outputs() const;
  ModelInfo info() const { return file_ ? file_->info() : ModelInfo(); }

  /// The graph for these input types. Its inputs follow the order of `inputs`.
  /// It is undecided if it needs more decisions.
  graph::Graph import_piece(const graph::InputTypes& input_types,
                            const graph::Decisions& decisions) const;
  /// The same, but it throws outer::Undecided.
  graph::Graph import_decided(const graph::InputTypes& input_types,
                              const graph::Decisions& decisions = {}) const;
  /// The whole of it, for a target that cannot decide as it runs.
  graph::Graph import(const graph::InputTypes& input_types) const;
  /// The graph for all types at which the model takes the same path as at `example`. Nothing if its
  /// shapes are fixed, or if only `import` can follow it or say what is wrong.
  std::optional<graph::Graph> import_symbolic(const graph::InputTypes& example,
                                              const graph::Decisions& decisions) const;
  /// For specialising such a graph.
  graph::Folder folder() const { return file_.value().folder(); }

  /// See `seeded_inputs`.
  NamedTensors seeded(const graph::InputTypes& input_types) const;

  /// See onnx::Model::take_matrices. A built-in model gives none.
  NamedTensors take_matrices();
  // See onnx::Model.
  std::set<std::string> with_dependents(std::set<std::string> tensors) const;
  void keep_whole_caches() { file_.value().keep_whole_caches(); }

 private:
  const BuiltinEncoder* builtin_ = nullptr;
  std::optional<onnx::Model> file_;
  std::vector<graph::InputSpec> inputs_;
};

}  // namespace tw::driver
