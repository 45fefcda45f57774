#pragma once

#include <array>
#include <vector>

#include "support/json.h"
#include "targets/ipu21/audit/audit.h"

/// An audit's totals, and its JSON. Users' scripts read these keys.
namespace tw::ipu::audit {

struct Figure {
  const char* key;
  const char* title;
  bool is_longest = false;  // Combines by maximum, not by sum.
};

inline constexpr std::array<Figure, 10> kFigures{{
    {"repeat_patch_words", "patches"},
    {"longest_repeat_list", "longest", true},
    {"sharing_patch_words", "sharing"},
    {"longest_sharing_list", "longest", true},
    {"tiles_patching", "patching", true},
    {"tiles_with_base", "on base", true},
    {"base_switches", "switches"},
    {"horizon", "horizon"},
    {"beyond_horizon", "beyond"},
    {"patch_delay", "delay"},
}};

template <class Wanted>
std::vector<const PhaseAudit*> phases_where(const Audit& audit, Wanted wanted) {
  std::vector<const PhaseAudit*> found;
  for (const PhaseAudit& phase : audit.phases) {
    if (wanted(phase)) found.push_back(&phase);
  }
  return found;
}

/// Each of kFigures, for one run of some phases.
Json figures(const std::vector<const PhaseAudit*>& phases);
/// Of the phases that repeat on one chip, by default the first that has any.
Json layer_figures(const Audit& audit, std::optional<std::size_t> chip = {});
Cycles total_delay(const Audit& audit);
double words_per_message(const RowAudit& row);

/// Why the longest list of Repeat patches is so long. Empty if patching delayed nothing.
std::string cause_of_delay(const PhaseAudit& phase);

/// What `tilewright audit --json` prints.
Json audit_json(const Audit& audit);

}  // namespace tw::ipu::audit
