#pragma once

#include <optional>
#include <string>
#include <vector>

#include "import/builtin/builtin.h"
#include "import/onnx/model.h"

namespace tw {

/// An ONNX file or "builtin:NAME", whose shapes may still be symbolic.
class ModelSource {
 public:
  explicit ModelSource(const std::string& model,
                       onnx::ExternalData data = onnx::ExternalData::kRead);

  bool is_builtin() const { return builtin_ != nullptr; }
  const std::vector<graph::InputSpec>& inputs() const { return inputs_; }
  std::vector<graph::OutputSpec> outputs() const;

  /// The graph for these input types. Its inputs follow the order of `inputs`.
  graph::Graph import(const graph::InputTypes& input_types) const;

  /// See onnx::Model::take_matrices. A built-in model gives none.
  NamedTensors take_matrices();

 private:
  const VisionTransformer* builtin_ = nullptr;
  std::optional<onnx::Model> file_;
  std::vector<graph::InputSpec> inputs_;
};

}  // namespace tw
