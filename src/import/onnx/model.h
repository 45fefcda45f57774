#pragma once

#include <tilewright/model_info.h>

#include <filesystem>
#include <memory>
#include <set>
#include <vector>

#include "graph/builder.h"
#include "graph/signature.h"
#include "import/onnx/limits.h"

namespace tw::onnx {

/// What becomes of large weights in external files.
enum class ExternalData : std::uint8_t {
  kRead,
  kLeaveInFile,
  /// Besides, any other matrix can be read again, for a target that rounds it and frees it.
  kLeaveAndRemember,
};

struct CheckedModel;
class DataFolder;
class OpenFiles;

/// What an ONNX file would hold.
struct Bytes {
  std::string_view data;
};

/// An ONNX file with its weights, whose shapes may still be symbolic.
class Model {
 public:
  /// Throws Error for a damaged file, missing weights or unsupported operators, listing them all.
  explicit Model(const std::filesystem::path& path, ExternalData data = ExternalData::kRead);
  /// It cannot have external data.
  explicit Model(const Bytes& bytes);

  /// Some nodes of another, with the weights that they read.
  explicit Model(CheckedModel piece);

  const CheckedModel& checked() const;
  const std::vector<graph::InputSpec>& inputs() const;
  std::vector<graph::OutputSpec> outputs() const;
  ModelInfo info() const;
  /// The names of these tensors, and of all that may be computed from them.
  std::set<std::string> with_dependents(std::set<std::string> tensors) const;

  /// The graph for these input types, with everything that is constant folded. An input that is
  /// not among them keeps its default. If it needs more `decisions`, the graph is undecided; with
  /// none, that is an Error.
  graph::Graph import(const graph::InputTypes& input_types, const FoldLimits& limits = {},
                      const graph::Decisions* decisions = nullptr) const;
  /// The same with symbolic shapes, for all input types at which the nodes decide as they do at
  /// `example`. Throws Error also where only `import` can go on, as for a size computed in floats.
  graph::Graph import_symbolic(const graph::InputTypes& example,
                               const graph::Decisions* decisions = nullptr) const;
  /// Computes constants within this model's limits.
  graph::Folder folder() const;

  /// Gives away the weights, floating-point or quantised, that have two or more axes longer than 1.
  /// From then on they are inputs of an imported graph, after the model's own, and nothing folds
  /// them.
  NamedTensors take_matrices();
  /// For a caller that only feeds each present back as the past: an attention that would drop keys
  /// outside its window keeps them instead. No other output changes.
  void keep_whole_caches();

 private:
  struct Contents;

  void take_apart(const DataFolder& folder, OpenFiles* open);

  std::shared_ptr<Contents> contents_;
};

}  // namespace tw::onnx
