#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tw::ipu {

/// What a plan can choose for an operator, each with the type of its answers in mid/answers.h.
enum class Aspect : std::uint8_t {
  kPrecision,   // DType
  kMethod,      // Method
  kPasses,      // RowGrid
  kGrid,        // GemmGrid
  kPairs,       // Pairing
  kKeep,        // bool
  kOwnShare,    // bool
  kLeft,        // Route
  kRight,       // Route
  kReduction,   // InGroup or RowGrid
  kPartials,    // All or Count
  kAddends,     // Count
  kInterleave,  // bool
  kBlocks,      // Count
  kBias,        // bool: whether it is fused
  kOwners,      // Producer or RowGrid
  kFuse,        // bool
  kFuseCast,    // bool
  kMerge,       // bool
  kPrefetch,    // bool
};

/// As plan files and packages have them.
inline constexpr std::array<std::string_view, 20> kAspectNames{
    "precision", "method", "passes",    "grid",      "pairs",   "keep",       "own share",
    "left",      "right",  "reduction", "partials",  "addends", "interleave", "blocks",
    "bias",      "owners", "fuse",      "fuse cast", "merge",   "prefetch"};
static_assert(kAspectNames.size() == static_cast<int>(Aspect::kPrefetch) + 1);

constexpr std::string_view name_of(Aspect aspect) { return kAspectNames[static_cast<int>(aspect)]; }

constexpr std::optional<Aspect> aspect_named(std::string_view name) {
  const auto* found = std::ranges::find(kAspectNames, name);
  if (found == kAspectNames.end()) return {};
  return static_cast<Aspect>(found - kAspectNames.begin());
}

}  // namespace tw::ipu
