#pragma once

#include <tilewright/access.h>
#include <tilewright/fill_policy.h>

#include <atomic>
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

/// A gate between host threads. However the calls interleave, one party gets the task: the
/// producer that is told kReady, or the core that staged it and did not withdraw.
/// tests/runtime/models/gate.pml checks this.
class Gate {
 public:
  /// Only while no other thread can arrive. Whatever hands the task over publishes the value.
  void arm(std::uint32_t producers) { word_.store(producers, std::memory_order_relaxed); }

  /// acquire: an open gate shows every producer's output.
  GateWord read() const { return {word_.load(std::memory_order_acquire)}; }

  /// By a failed producer, before it arrives; the arrival publishes the flag.
  void cancel() { word_.fetch_or(GateWord::kCancelled, std::memory_order_relaxed); }

  /// acq_rel: publishes this producer's output, and shows the last one all the others'.
  Arrival arrive(std::uint32_t count = 1) {
    return GateWord{word_.fetch_sub(count, std::memory_order_acq_rel)}.arrival(count);
  }

  /// Claims the task for a core, and counts off `arrivals` producers in the same step. Changes
  /// nothing, and returns false, if a core has it already or no producer would be left.
  bool try_stage(std::uint32_t arrivals = 0) {
    std::uint32_t seen = word_.load(std::memory_order_relaxed);
    while (!GateWord{seen}.staged() && GateWord{seen}.pending() > arrivals) {
      // release: publishes the output of the producers counted off.
      if (word_.compare_exchange_weak(seen, (seen - arrivals) | GateWord::kStaged,
                                      std::memory_order_release, std::memory_order_relaxed)) {
        return true;
      }
    }
    return false;
  }

  /// Gives a staged task back to its last producer. False if the doorbell rang first.
  bool try_withdraw() {
    std::uint32_t seen = word_.load(std::memory_order_relaxed);
    while (!GateWord{seen}.open()) {
      // release: this core has finished reading the task's record.
      if (word_.compare_exchange_weak(seen, seen & ~GateWord::kStaged, std::memory_order_release,
                                      std::memory_order_relaxed)) {
        return true;
      }
    }
    return false;
  }

 private:
  std::atomic<std::uint32_t> word_{0};
};

}  // namespace tw::runtime
