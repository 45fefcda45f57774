#pragma once

#include <tilewright/cuda/detail/launch.h>
#include <tilewright/detail/gate_word.h>

// Device code under nvcc, and host code for the tests that step it.
#ifdef __CUDACC__
#define TW_PROTOCOL __device__ __forceinline__
#else
#define TW_PROTOCOL
#endif

namespace tw::cuda::detail {

/// A gate before a run. Every strand finds a worker, so a task counts as staged from the start,
/// and stops being so only if that worker parks it.
TW_HOST_DEVICE constexpr std::uint32_t armed_gate(std::uint32_t producers) {
  return producers | runtime::GateWord::kStaged;
}

enum class WaitEnd : std::uint32_t { kOpen, kParked, kStalled };

struct Claim {
  std::uint32_t position = kNoPosition;  // None: the worker is done.
  bool resumed = false;                  // The task was parked, and its gate has opened since.
  bool stalled = false;
};

/// All that workers say to one another. `Memory` supplies atomics and a clock.
///
/// It cannot deadlock. Strands are numbered in a topological order of their first tasks, so
/// consider the earliest unfinished task. If a worker holds it, it runs. If it is parked, its last
/// producer has queued it. If nobody has claimed it, it starts the next ticket's strand. In the
/// last two cases any waiting worker sees ready work and parks, and a worker that has parked a
/// strand does not leave before all are resumed.
template <class Memory>
class Protocol {
 public:
  TW_PROTOCOL explicit Protocol(const Launch& launch) : launch_(launch) {}

  /// Publishes the outputs of a finished task to whoever sees a later `ring`.
  TW_PROTOCOL void publish() const { Memory::fence(); }

  /// Returns whether the consumer was parked and is now ready. The caller must then `push` it.
  [[nodiscard]] TW_PROTOCOL bool ring(std::uint32_t consumer) const {
    std::uint32_t* gate = launch_.gates + consumer;
    if (strands_outnumber_workers()) {
      const runtime::GateWord before{Memory::fetch_add(gate, kMinusOne)};
      return before.arrival() == runtime::Arrival::kReady;
    }
    Memory::post_add(gate, kMinusOne);  // Nothing parks, so the answer is not worth a round trip.
    return false;
  }

  /// A task parks at most once in a run, so the queue never wraps.
  TW_PROTOCOL void push(std::uint32_t position) const {
    const std::uint32_t slot = Memory::fetch_add(&launch_.counters->pushed, 1);
    // Passes on what the other producers and the parking worker published through the gate.
    Memory::fence();
    Memory::store(launch_.ready_queue + slot, position);
    Memory::post_add(&launch_.counters->ready, 1);
  }

  /// Polls a gate a few times. acquire: an open gate shows every producer's outputs.
  TW_PROTOCOL bool opens_soon(std::uint32_t position) const {
    for (std::uint32_t polls = 0; polls < Memory::kPatience; ++polls) {
      if (runtime::GateWord{Memory::load_acquire(launch_.gates + position)}.open()) return true;
    }
    return false;
  }

  /// After `opens_soon` has failed: waits until the gate opens or ready work wants this worker.
  TW_PROTOCOL WaitEnd await(std::uint32_t position) const {
    Watch watch;
    do {
      if (strands_outnumber_workers() && other_work_is_ready() && try_park(position)) {
        return WaitEnd::kParked;
      }
      if (expired(watch)) return WaitEnd::kStalled;
    } while (!opens_soon(position));
    return WaitEnd::kOpen;
  }

  /// Readies an open gate for the next run. Nothing else writes it in this one.
  TW_PROTOCOL void rearm(std::uint32_t position, std::uint32_t producers) const {
    Memory::store(launch_.gates + position, armed_gate(producers));
  }

  /// Finds the next strand for a worker that has finished or parked one.
  TW_PROTOCOL Claim claim(bool after_parking) const {
    if (!strands_outnumber_workers()) return {};
    Counters& counters = *launch_.counters;
    if (after_parking && try_reserve()) return pop();
    const std::uint32_t ticket = launch_.workers + Memory::fetch_add(&counters.tickets, 1);
    if (ticket < launch_.strands) return {.position = ticket};

    Watch watch;
    while (Memory::load(&counters.parked) != 0) {
      if (try_reserve()) return pop();
      if (expired(watch)) return {.stalled = true};
    }
    return {};
  }

 private:
  static constexpr std::uint32_t kMinusOne = ~std::uint32_t{0};

  /// Rounds of a wait between looks at the clock, during which a doorbell goes unheard.
  static constexpr std::uint32_t kRoundsPerLook = 64;

  struct Watch {
    std::uint32_t rounds = 0;
    std::int64_t since = -1;
  };

  TW_PROTOCOL static bool positive(std::uint32_t count) {
    return static_cast<std::int32_t>(count) > 0;
  }

  TW_PROTOCOL bool strands_outnumber_workers() const { return launch_.strands > launch_.workers; }

  TW_PROTOCOL bool expired(Watch& watch) const {
    if (++watch.rounds % kRoundsPerLook != 0) return false;
    const std::int64_t now = Memory::nanoseconds();
    if (watch.since < 0) watch.since = now;
    return now - watch.since > launch_.timeout_ns || Memory::load(launch_.stalled) != 0;
  }

  /// A hint: it may be out of date by the time that the worker acts on it.
  TW_PROTOCOL bool other_work_is_ready() const {
    const std::uint32_t queued = Memory::load(&launch_.counters->ready);
    const std::uint32_t ticket = launch_.workers + Memory::load(&launch_.counters->tickets);
    if (positive(queued)) return true;
    return ticket < launch_.strands &&
           runtime::GateWord{Memory::load(launch_.gates + ticket)}.open();
  }

  /// Leaves the task, and the rest of its strand, to its last producer. False if that rang first.
  TW_PROTOCOL bool try_park(std::uint32_t position) const {
    Memory::post_add(&launch_.counters->parked, 1);
    // Publishes that count, and the outputs of the strand so far, which no gate stands for.
    Memory::fence();
    const runtime::GateWord before{
        Memory::fetch_and(launch_.gates + position, ~runtime::GateWord::kStaged)};
    if (!before.open()) return true;
    Memory::post_add(&launch_.counters->parked, kMinusOne);
    return false;
  }

  /// A semaphore, because a compare-and-swap on `popped` would serve one worker per round trip.
  TW_PROTOCOL bool try_reserve() const {
    std::uint32_t* ready = &launch_.counters->ready;
    if (!positive(Memory::load(ready))) return false;
    if (positive(Memory::fetch_add(ready, kMinusOne))) return true;
    Memory::post_add(ready, 1);
    return false;
  }

  TW_PROTOCOL Claim pop() const {
    std::uint32_t* slot = launch_.ready_queue + Memory::fetch_add(&launch_.counters->popped, 1);
    // The push that was reserved may have overtaken the one that fills this slot.
    Watch watch;
    for (;;) {
      const std::uint32_t position = Memory::load_acquire(slot);  // Pairs with the fence in push.
      if (position != kNoPosition) {
        Memory::store(slot, kNoPosition);
        Memory::post_add(&launch_.counters->parked, kMinusOne);
        return {.position = position, .resumed = true};
      }
      if (expired(watch)) return {.stalled = true};
    }
  }

  const Launch& launch_;
};

}  // namespace tw::cuda::detail

#undef TW_PROTOCOL
