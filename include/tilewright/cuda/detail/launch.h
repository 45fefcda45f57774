#pragma once

#include <tilewright/fill_policy.h>

#include <cstddef>
#include <cstdint>

/// What the host uploads and the resident kernel reads.
///
/// A *strand* is a run of tasks in which each depends on the one before, and which one worker runs
/// back to back. A task's *position* indexes every table here. Strand `s` starts at position `s`,
/// and the rest of its tasks lie side by side further on.
namespace tw::cuda::detail {

inline constexpr std::uint32_t kNoPosition = ~std::uint32_t{0};
/// The kernel of an empty task, which joins many producers to many consumers.
inline constexpr std::uint32_t kNoKernel = ~std::uint32_t{0};

inline constexpr std::uint32_t kWarp = 32;
/// What one thread copies at a time.
inline constexpr std::uint32_t kCopyBytes = 16;
inline constexpr std::uint32_t kMostArgumentBytes = kWarp * kCopyBytes;
inline constexpr std::uint32_t kInlineConsumers = 5;

/// Edges inside a strand appear nowhere: they cost a block barrier and nothing else.
struct alignas(kCopyBytes) TaskHeader {
  std::uint32_t kernel;
  std::uint32_t producers;  // That ring its gate. With none, the task is ready on its turn.
  std::uint32_t consumers;
  std::uint32_t first_spilled;  // Where Launch::spilled_consumers lists them, if not inline.

  std::uint32_t next;         // The position of the strand's next task.
  std::uint32_t remaining;    // Tasks of the strand after this one.
  std::uint32_t gated_ahead;  // Bit i: whether the task at `next + i` has producers.
  std::uint32_t inline_consumers[kInlineConsumers];  // NOLINT(modernize-avoid-c-arrays)
};

/// Any worker writes these, atomically. All are zero when a run begins.
struct alignas(128) Counters {
  std::uint32_t tickets;  // Strands asked for, beyond each worker's first.
  std::uint32_t parked;   // Strands that a worker has given up and none has resumed.
  std::uint32_t ready;    // Queued tasks that nobody has reserved. Dips below zero in a race.
  std::uint32_t pushed;
  std::uint32_t popped;
};

/// Written by its worker, and read only to explain a stall.
struct alignas(128) Progress {
  std::uint32_t position;  // Of the task that the worker runs or waits for.
  std::uint32_t run;
};

/// How every message about a stall ends.
inline constexpr const char* kTimeoutAdvice = ". If that is expected, raise the option 'timeout'";

/// In host memory. Written by the first worker whose wait times out, `written` last.
struct StallReport {
  std::uint32_t written;
  std::uint32_t run;
  std::uint32_t worker;
};

/// As Stamps::gated, for a task of a list that ended without waiting for its producers.
inline constexpr std::uint32_t kSkippedGate = 2;

/// One task's times: `received_ns` on the device's clock, the rest in its multiprocessor's cycles.
struct Stamps {
  std::int64_t received_ns;
  std::int64_t dispatched;
  std::int64_t received;
  std::int64_t released;
  std::int64_t started;
  std::int64_t finished;
  std::uint32_t worker;
  std::uint32_t gated;
};

struct Launch {
  const TaskHeader* headers;
  const std::byte* arguments;
  const std::uint32_t* spilled_consumers;
  std::uint32_t* gates;        // GateWords. Producers count down; the task's worker rearms.
  std::uint32_t* ready_queue;  // Positions. A producer fills a slot; the resuming worker clears it.
  Counters* counters;
  Counters* next_counters;  // The next run's, which worker 0 clears.

  Progress* progress;
  std::uint32_t* stalled;  // Set by any worker that times out. Later runs then do nothing.
  StallReport* report;
  std::uint32_t* held_at_stall;  // In host memory: each worker's Progress::position.
  Stamps* stamps;

  std::int64_t timeout_ns;
  std::uint32_t strands;
  std::uint32_t workers;  // No more than strands.
  std::uint32_t run;
  FillPolicy fill;
};

}  // namespace tw::cuda::detail
