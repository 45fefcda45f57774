#pragma once

#include <cstdint>

/// What a model may ask of the importer. docs/limits.md lists these.
namespace tw::onnx {

inline constexpr int kDeepestMessage = 100;
/// Messages and strings: each takes two bytes in a file, and up to hundreds in memory.
inline constexpr std::int64_t kMostEntries = 1 << 24;
inline constexpr std::int64_t kMostNodes = 1'000'000;
/// What the copies of functions' bodies may take in memory.
inline constexpr std::int64_t kMostInlinedBytes = 1 << 30;
/// Of the imported graph, in which one node may have become many.
inline constexpr std::int64_t kMostTensors = 1 << 22;
/// A node's inputs or outputs, or the values of an operand that decides a shape.
inline constexpr std::int64_t kLongestList = 1 << 16;

/// The most that one import may spend on computing constants.
struct FoldLimits {
  /// Enough to dequantise, scale and transpose every weight.
  static constexpr std::int64_t kElementsPerStoredElement = 8;

  std::int64_t elements = 1 << 28;                  // Beyond those that the weights earn.
  std::int64_t operations = std::int64_t{1} << 37;  // Of products and reductions.
};

}  // namespace tw::onnx
