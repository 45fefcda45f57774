#pragma once

#include <cstdint>
#include <optional>

#include "targets/ipu21/target/formulas.h"

namespace tw::ipu {

/// How rows follow the sources that move through a Repeat.
enum class Relocation : std::uint8_t {
  kPatch,   // Every moving address is rewritten before each iteration.
  kBase,    // One base moves with them, and the fixed addresses are rewritten to undo that.
  kSwitch,  // The row reloads its base between moving and fixed sends.
  kSplit,   // Moving and fixed sends get a phase each.
};

/// Who rewrites a row's words. Packages store these numbers: append only.
enum class Patcher : std::uint8_t { kSupervisor, kWorkers };

/// When a tile sets the address that its next words go to.
enum class Pointers : std::uint8_t {
  kEarly,  // Where it can, at a time when the mux stays as it is.
  /// For comparison: as the first word arrives, as ipu-stack does. Pointer and mux then often
  /// change at once, in a sendpicp, which has to state the address of a running send again.
  kOnArrival,
};

/// The order of a phase's messages.
enum class Ordering : std::uint8_t {
  /// The whole chip takes the widest multicasts first, and a sender keeps its turn while it can.
  kGrouped,
  /// For comparison: each set of tiles starts where it likes, and senders take turns by message.
  /// A tile may then hear short fragments all the while that it sends weights.
  kMixed,
};

inline Cycles patch_cycles(Patcher patcher, std::int64_t words) {
  return patcher == Patcher::kWorkers ? cycles::patch_by_workers(words)
                                      : cycles::patch_by_supervisor(words);
}

inline Patcher cheaper_patcher(std::int64_t words) {
  return cycles::patch_by_workers(words) < cycles::patch_by_supervisor(words)
             ? Patcher::kWorkers
             : Patcher::kSupervisor;
}

/// What a user may fix about the rows. What is left empty is chosen by time.
struct RowRules {
  std::optional<Relocation> relocation = {};
  std::optional<Patcher> patcher = {};
  std::optional<Pointers> pointers = {};  // Early, if empty.
  std::optional<Ordering> order = {};     // Grouped, if empty.

  Patcher patcher_for(std::int64_t words) const { return patcher.value_or(cheaper_patcher(words)); }
  bool operator==(const RowRules&) const = default;
};

}  // namespace tw::ipu
