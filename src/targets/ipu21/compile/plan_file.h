#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "targets/ipu21/mid/choices.h"

namespace tw::ipu {

/// Where a chip starts.
struct Cut {
  std::string op;
  int layer = 0;  // If that is a Repeat.

  bool operator==(const Cut&) const = default;
};

/// Choices to keep. Whatever a plan leaves out is searched for.
struct Plan {
  /// In the order in which they are to be written.
  std::vector<std::pair<mid::Question, mid::Answer>> choices;
  /// See low::Options. One for all chips, or one for each.
  std::vector<std::int64_t> most_fragments = {};
  /// One for each chip but the first, or none.
  std::vector<Cut> cuts = {};
  /// Whether norms give their gains and biases to the weights after them.
  std::optional<bool> folds_norms = {};

  /// What applies to one of so many chips, with the names that it has for its operators.
  Plan for_chip(int chip, int chips) const;
  bool operator==(const Plan&) const = default;
};

/// Where there are several chips, an operator's name ends in this. Without it, a choice is for all.
std::string chip_suffix(int chip, int chips);

inline constexpr int kPlanVersion = 1;
inline constexpr std::int64_t kLargestPlanFile = std::int64_t{64} << 20;

/// One line for each operator.
std::string to_json(const Plan& plan);
/// Throws Error, naming the operator and the key, for anything that is not a plan.
Plan parse_plan(std::string_view text);

}  // namespace tw::ipu
