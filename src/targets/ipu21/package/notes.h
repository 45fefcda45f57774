#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "targets/ipu21/target/target.h"

namespace tw::ipu {

/// What the compiler says about a package, for the report. Nothing that runs depends on it.
struct Notes {
  struct Choice {
    std::string aspect;  // Its name, and then any part of the operator in brackets.
    std::string answer;
  };
  struct Operator {
    std::string name;  // As in plan files.
    std::string type;  // Of its ONNX node.
    Cycles estimate = 0;
    std::vector<Choice> choices = {};
  };
  /// What an exchange was expected to take before it was scheduled.
  struct Phase {
    std::uint32_t step;
    std::uint32_t steps;         // Two if it was split.
    Cycles estimate;             // With one barrier.
    std::int64_t payload_bytes;  // Of the busiest sender or receiver.
    std::int64_t fragments;      // Likewise.
  };
  /// Part of a tensor, alive from the start of step `first` to the end of step `last`.
  struct Buffer {
    /// Packages store these numbers: append only.
    enum class Kind : std::uint8_t { kActivation, kWeightCopy, kStaging, kInput };
    Tile tile;
    Kind kind;
    Address address;
    std::uint32_t bytes;
    std::uint32_t tensor;  // An index into `tensor_names`.
    std::uint32_t first;
    std::uint32_t last;
  };

  std::vector<Operator> operators;
  std::vector<std::uint32_t> step_operators;  // For each step, an index into `operators`.
  std::vector<Phase> phases;
  std::vector<std::string> tensor_names;
  /// All but the weights, which are the package's segments.
  std::vector<Buffer> buffers;
};

/// Throws Error for a note about a step, a tile or an address that the package does not have.
void check(const Notes& notes, std::size_t steps, const Target& target);

}  // namespace tw::ipu
