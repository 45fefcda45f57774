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
  /// Nothing if the model takes any rank.
  std::optional<std::vector<Dimension>> dimensions;
  /// Whether it may be left out.
  bool has_default = false;
};

/// A model output as declared. A file may leave out its type or its shape, and nothing checks them.
struct OutputSpec {
  std::string name;
  std::optional<DType> dtype;
  std::optional<std::vector<InputSpec::Dimension>> dimensions;
};

using Dimensions = std::map<std::string, std::int64_t>;
/// By the input's name.
using InputTypes = std::map<std::string, TensorType>;

/// The type of each input but those that keep their defaults. A given tensor has its own shape,
/// since exporters give unequal axes one name. The others take their symbols from `dimensions` and
/// from the given ones. Throws Error if a symbol has no value, or a tensor does not suit its input.
InputTypes resolve(const std::vector<InputSpec>& inputs, const Dimensions& dimensions,
                   const NamedTensors& given);

/// Lines to add to an error, about each symbol that stands for unequal sizes.
std::string note_unequal_sizes(const std::vector<InputSpec>& inputs, const InputTypes& types);

}  // namespace tw::graph
