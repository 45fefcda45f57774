#pragma once

#include <optional>
#include <string>
#include <vector>

#include "import/builtin/builtin.h"
#include "import/onnx/model.h"

namespace tw::driver {

/// Where a model or a package is.
struct ModelFile {
  /// A path or "builtin:NAME". With bytes, only what messages and reports call it.
  std::string name;
  /// They need to last only until it has been loaded.
  std::optional<std::string_view> bytes = {};

  bool is_package() const;
  bool is_builtin() const;
};

/// An ONNX model or a built-in one, whose shapes may still be symbolic.
class ModelSource {
 public:
  explicit ModelSource(const ModelFile& model, onnx::ExternalData data = onnx::ExternalData::kRead);

  const std::vector<graph::InputSpec>& inputs() const { return inputs_; }
  std::vector<graph::OutputSpec> outputs() const;

  /// The graph for these input types. Its inputs follow the order of `inputs`.
  graph::Graph import(const graph::InputTypes& input_types) const;
  /// The same for all types at which the model takes the same path as at `example`. Nothing if its
  /// shapes are fixed, or if only `import` can follow it or say what is wrong.
  std::optional<graph::Graph> import_symbolic(const graph::InputTypes& example) const;
  /// For specialising such a graph.
  graph::Folder folder() const { return file_.value().folder(); }

  /// See `seeded_inputs`.
  NamedTensors seeded(const graph::InputTypes& input_types) const;

  /// See onnx::Model::take_matrices. A built-in model gives none.
  NamedTensors take_matrices();

 private:
  const VisionTransformer* builtin_ = nullptr;
  std::optional<onnx::Model> file_;
  std::vector<graph::InputSpec> inputs_;
};

}  // namespace tw::driver
