#pragma once

#include <tilewright/detail/packing.h>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <span>

#include "runtime/core/gate.h"
#include "runtime/cpu/machine.h"

namespace tw::runtime {

using detail::KernelType;
using detail::TaskRequest;
using detail::Word;

/// For the few words of most tasks, this beats a call to memcpy. A count of words is always even.
inline void copy_words(const Word* from, std::size_t count, Word* to) {
  for (std::size_t i = 0; i < count; i += 2) {
    std::memcpy(to + i, from + i, 2 * sizeof(Word));
    asm("" : "+r"(i));  // Or the compiler would turn the loop back into that call.
  }
}

/// The same for words that were just stored one by one, which a wider load would have to wait for.
inline void copy_fresh_words(const Word* from, std::size_t count, Word* to) {
  for (std::size_t i = 0; i < count; i += 2) {
    to[i] = from[i];
    to[i + 1] = from[i + 1];
    asm("" : "+r"(i));
  }
}

/// A place in a table's edges, plus one.
enum class Link : std::uint32_t { kNone };

/// A dependency. A consumer's edges lie side by side, and each is also in its producer's list.
struct Edge {
  std::uint32_t producer;  // The low bits of its number.
  std::uint32_t consumer;  // Its place in the table.
  Link next;               // Written by whoever links the edge, before that publishes it.
};

/// Which task a record holds, whether it has ended, and the head of its list of consumers. These
/// share a word so that linking a consumer cannot race with the task's end or the record's reuse.
struct Status {
  static constexpr std::uint64_t kEnded = 1U << 31;
  static constexpr std::uint64_t kFailed = 1U << 30;
  static constexpr std::uint64_t kMostEdges = kFailed - 1;

  std::uint64_t bits;

  static Status fresh(std::uint64_t number) { return {number << 32}; }
  bool holds(std::uint64_t number) const { return bits >> 32 == (number & 0xFFFF'FFFF); }
  bool ended() const { return (bits & kEnded) != 0; }
  bool failed() const { return (bits & kFailed) != 0; }
  Link consumers() const { return static_cast<Link>(bits & kMostEdges); }
  Status with_consumers(Link head) const {
    return {(bits & ~kMostEdges) | static_cast<std::uint32_t>(head)};
  }
};

struct TaskTable;

/// A task's record. The orchestrator writes it; the comments name whoever writes a field later.
struct alignas(kCacheLine) Task {
  std::atomic<std::uint64_t> status{0};  // Admitters of its consumers, and whoever ends it.
  Gate gate;                             // Its producers, and a core that stages it.
  std::uint32_t producer_count = 0;
  std::uint32_t first_edge = 0;
  std::uint32_t blocks = 1;
  std::uint32_t next_block = 0;               // Whoever has taken the task from a queue.
  std::atomic<std::uint32_t> blocks_left{1};  // Whoever completes a block.
  const KernelType* kernel = nullptr;
  const Word* args = nullptr;
  const TaskTable* table = nullptr;
  std::uint64_t number = 0;

  detail::Invoke kernel_unless_cancelled() const {
    return gate.read().cancelled() ? nullptr : kernel->invoke;
  }

  /// Readies the record for a run. Whatever hands the task over publishes this.
  void arm(std::uint32_t arrivals) {
    gate.arm(arrivals);
    next_block = 0;
    blocks_left.store(blocks, std::memory_order_relaxed);
  }
};
static_assert(sizeof(Task) == kCacheLine, "one miss should fetch a whole record");

/// The tasks of the ring or of one graph, and the edges among them.
struct TaskTable {
  Task* tasks = nullptr;
  Edge* edges = nullptr;
  std::uint32_t mask = ~0U;          // From a task's number to its place.
  bool replayed = false;             // The lists of consumers are fixed, and records never reused.
  std::uint64_t swimlane_shift = 0;  // From a task's number to its id there. Set while none runs.

  Task& task(std::uint64_t number) const { return tasks[number & mask]; }
  Edge& edge(Link link) const { return edges[static_cast<std::uint32_t>(link) - 1]; }
  std::span<Edge> edges_into(const Task& consumer) const {
    return {edges + consumer.first_edge, consumer.producer_count};
  }
  Link link_to(const Edge& edge) const { return static_cast<Link>(&edge - edges + 1); }
};

}  // namespace tw::runtime
