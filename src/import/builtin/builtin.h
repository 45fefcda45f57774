#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "graph/signature.h"

namespace tw {

/// A transformer with seeded float32 weights: for images, or for text in the manner of BERT.
struct BuiltinEncoder {
  enum class Kind : std::uint8_t { kImageClassifier, kImagePooler, kText };
  std::string_view name;
  Kind kind;
  std::int64_t width, layers, heads, hidden;
  Function gelu;
  float epsilon;
  std::int64_t pixels = 0, patch = 0;

  std::vector<graph::InputSpec> inputs() const;
  std::vector<graph::OutputSpec> outputs() const;
  /// The sizes that it takes if it is told none.
  graph::Dimensions usual_dimensions() const;
  /// For a first input of this shape.
  graph::Graph build(const Shape& input) const;
};

/// Throws Error, listing the names that exist, if there is none of this name.
const BuiltinEncoder& find_builtin(std::string_view name);

}  // namespace tw
