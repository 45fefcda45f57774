#pragma once

#include <tilewright/detail/gate_word.h>

#include <atomic>
#include <cstdint>

namespace tw::runtime {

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

  /// As `arrive`, but the last producer needs no locked instruction. Only for a task that nobody
  /// but one of its unfinished producers can be staging.
  Arrival arrive_quickly(std::uint32_t count = 1) {
    if (read().bits != count) return arrive(count);
    arm(0);
    return Arrival::kReady;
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
