#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "support/tensor.h"

namespace tw::graph {

/// A model input as declared, before its symbolic dimensions have values.
struct InputSpec {
  struct Dimension {
    std::int64_t size = 0;
    std::string symbol;  // If not empty, `size` is unknown.
  };
  std::string name;
  DType dtype = DType::kF32;
  std::vector<Dimension> dimensions;
};

/// A model output as declared. A file may leave out its type or its shape, and nothing checks them.
struct OutputSpec {
  std::string name;
  std::optional<DType> dtype;
  std::optional<std::vector<InputSpec::Dimension>> dimensions;
};

using Dimensions = std::map<std::string, std::int64_t>;

/// The type of each input, with symbols taken from `dimensions` and from the shapes of `given`.
/// Throws Error if a symbol has no value or two, or a given tensor does not suit its input.
std::vector<TensorType> resolve(const std::vector<InputSpec>& inputs, Dimensions dimensions,
                                const NamedTensors& given);

}  // namespace tw::graph
