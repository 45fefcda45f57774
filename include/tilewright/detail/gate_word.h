#pragma once

#include <tilewright/access.h>
#include <tilewright/fill_policy.h>

#include <cstdint>

namespace tw::runtime {

TW_HOST_DEVICE constexpr bool worker_fills(FillPolicy policy, bool gated) {
  return policy == FillPolicy::kWorker || (policy == FillPolicy::kSplit && gated);
}

/// What a producer must do after it has counted itself off a consumer's gate.
enum class Arrival : std::uint8_t {
  kPending,  // Nothing: other producers are still to come.
  kReady,    // Dispatch the consumer: this was the last producer, and no core holds it.
  kRang,     // Nothing: this was the last producer, and the core that holds it sees the gate open.
};

/// The value of a task's gate: a count of unfinished producers, and two flags. A core that holds
/// the task polls this word, so the last decrement is the doorbell, and one atomic operation
/// settles the race between staging a task and its last producer finishing.
struct GateWord {
  static constexpr std::uint32_t kStaged = 1U << 31;     // A core holds the task.
  static constexpr std::uint32_t kCancelled = 1U << 30;  // A producer failed.
  static constexpr std::uint32_t kMostProducers = kCancelled - 1;

  std::uint32_t bits;

  TW_HOST_DEVICE constexpr std::uint32_t pending() const { return bits & kMostProducers; }
  TW_HOST_DEVICE constexpr bool open() const { return pending() == 0; }
  TW_HOST_DEVICE constexpr bool staged() const { return (bits & kStaged) != 0; }
  TW_HOST_DEVICE constexpr bool cancelled() const { return (bits & kCancelled) != 0; }

  /// The outcome for whoever subtracted `count` from this value.
  TW_HOST_DEVICE constexpr Arrival arrival(std::uint32_t count = 1) const {
    if (pending() != count) return Arrival::kPending;
    return staged() ? Arrival::kRang : Arrival::kReady;
  }
};

}  // namespace tw::runtime
