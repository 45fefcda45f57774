#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "graph/signature.h"

namespace tw {

/// A vision transformer with seeded float32 weights.
struct VisionTransformer {
  enum class Head : std::uint8_t { kClassifier, kAttentionPooling };
  std::string_view name;
  std::int64_t pixels, patch, width, layers, heads, hidden;
  Function gelu;
  float epsilon;
  Head head;

  std::vector<graph::InputSpec> inputs() const;
  std::vector<graph::OutputSpec> outputs() const;
  graph::Graph build(std::int64_t batch) const;
};

/// Throws Error, listing the names that exist, if there is none of this name.
const VisionTransformer& find_builtin(std::string_view name);

}  // namespace tw
