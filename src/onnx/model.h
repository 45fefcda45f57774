#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "graph/graph.h"
#include "graph/signature.h"

namespace tw::onnx {

inline constexpr int kOldestOpset = 11;
inline constexpr int kNewestOpset = 25;

/// An ONNX file with its weights, whose shapes may still be symbolic.
class Model {
 public:
  /// Throws Error for a damaged file, missing weights or unsupported operators, listing them all.
  explicit Model(const std::filesystem::path& path);

  const std::vector<graph::InputSpec>& inputs() const;

  /// The graph for these input types, with everything that is constant folded.
  graph::Graph import(const std::vector<TensorType>& input_types) const;

 private:
  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

}  // namespace tw::onnx
