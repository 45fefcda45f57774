#pragma once

#include <array>
#include <cstdint>

namespace tw {

/// Who copies a task's arguments from its record into the `args[]` of a core's payload.
enum class FillPolicy : std::uint8_t {
  kSplit,       // The dispatcher for a ready task; the worker, while it waits, for a gated one.
  kDispatcher,  // Always the dispatcher.
  kWorker,      // Always the worker.
};

inline constexpr std::array kFillPolicies{FillPolicy::kSplit, FillPolicy::kDispatcher,
                                          FillPolicy::kWorker};

constexpr const char* name_of(FillPolicy policy) {
  switch (policy) {
    case FillPolicy::kDispatcher: return "dispatcher";
    case FillPolicy::kWorker: return "worker";
    default: return "split";
  }
}

}  // namespace tw
