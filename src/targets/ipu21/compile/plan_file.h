#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "targets/ipu21/mid/choices.h"

namespace tw::ipu {

/// Choices to keep. Whatever a plan leaves out is searched for.
struct Plan {
  /// In the order in which they are to be written.
  std::vector<std::pair<mid::Question, mid::Answer>> choices;
  /// See low::Options.
  std::optional<std::int64_t> most_fragments;
};

inline constexpr int kPlanVersion = 1;
inline constexpr std::int64_t kLargestPlanFile = std::int64_t{64} << 20;

/// One line for each operator.
std::string to_json(const Plan& plan);
/// Throws Error, naming the operator and the key, for anything that is not a plan.
Plan parse_plan(std::string_view text);

}  // namespace tw::ipu
