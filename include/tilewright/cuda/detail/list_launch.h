#pragma once

#include <tilewright/access.h>
#include <tilewright/cuda/detail/launch.h>

/// What the host uploads and the resident kernel of a ListRuntime reads.
///
/// A *round* runs each task once. A graph's *epoch* counts the rounds of all its launches.
namespace tw::cuda {

/// How many numbers a launch passes to all of its tasks.
inline constexpr std::uint32_t kParameters = 8;

/// A task is live if this parameter of the launch is above `row`, and is skipped otherwise.
struct LiveIf {
  std::uint32_t row = 0;
  std::uint32_t parameter = kParameters;  // None: it always is.
};

/// Memory that no task of the graph writes, and that a task reads a page at a time.
struct Staged {
  Access view = {.rows = 0};
  std::size_t slice_bytes = 0;
};

namespace detail {

// Device code cannot index a std::array.
// NOLINTBEGIN(modernize-avoid-c-arrays)

inline constexpr std::uint32_t kLineBytes = 128;
inline constexpr std::uint32_t kInlineDoorbells = 10;
inline constexpr std::uint32_t kMostPages = 16;
inline constexpr std::uint32_t kMostWarps = 32;
inline constexpr std::uint32_t kNoTask = kNoPosition;

/// Where a record is in ListLaunch::records, and its size, in units of kCopyBytes.
struct RecordPlace {
  std::uint32_t first;
  std::uint32_t units;
};

/// One task of a list. Its arguments follow it.
struct alignas(kCopyBytes) Record {
  std::uint32_t task;
  std::uint32_t kernel;
  LiveIf live;

  RecordPlace next;  // After a list's last task, its first.
  std::uint32_t pages;
  std::uint32_t gate;

  std::uint32_t producers;  // That ring its gate. With none, the task is ready on its turn.
  std::uint32_t doorbells;  // Gates that it rings.
  /// If they do not fit, each says where ListLaunch::spilled_doorbells lists them.
  std::uint32_t inline_doorbells[kInlineDoorbells];
};

/// A staged view. Each page takes the next `slice_bytes` of every row.
struct alignas(kCopyBytes) StagedLoad {
  const std::byte* first;
  std::uint16_t rows;   // Zero ends a worker's loads.
  bool continues_task;  // Whether the load before is the same task's.
  std::uint32_t row_bytes;
  std::uint32_t pitch;
  std::uint32_t slice_bytes;
  LiveIf live;  // Its task's.
};

struct List {
  RecordPlace first;
  std::uint32_t first_load;
};

/// A counter that only ever rises, alone in its cache line since many workers may poll it.
struct alignas(kLineBytes) Gate {
  std::uint32_t rings;
};
/// The first two serve the rounds: one counts the workers that have ended one, and the other holds
/// the epoch before which a task has asked to stop.
inline constexpr std::uint32_t kMeetingGate = 0;
inline constexpr std::uint32_t kStopGate = 1;
inline constexpr std::uint32_t kFirstTaskGate = 2;

/// Each worker keeps its own counts, so that a launch need not be told them.
struct WorkerCounts {
  std::uint32_t epoch;
  std::uint32_t meetings;
};

/// Written by its worker, and read only to explain a stall.
struct alignas(kLineBytes) ListProgress {
  std::uint32_t task;  // That the worker runs or waits for.
  std::uint32_t epoch;
  std::uint32_t graph;

  bool operator==(const ListProgress&) const = default;
};

/// In host memory. Written by the first worker that times out or whose task raises an error,
/// `written` last.
struct FailureReport {
  static constexpr std::uint32_t kLongestMessage = 200;

  std::uint32_t written;
  std::uint32_t graph;
  std::uint32_t worker;
  std::uint32_t raised_by;  // No task for a stall.
  std::int64_t value;
  char message[kLongestMessage + 1];
};

/// A worker's dynamic shared memory: the kernels' own bytes, its notes, and the ring of pages.
struct SharedLayout {
  std::uint32_t notes;
  std::uint32_t first_page;
  std::uint32_t page_bytes;
  std::uint32_t pages;
};

/// A slot of the ring, on a lap of this parity.
struct alignas(8) RingPlace {
  std::uint32_t slot;
  std::uint32_t parity;
};

/// What a worker keeps in shared memory. crews.cuh says what the first part is for.
struct alignas(kCopyBytes) WorkerNotes {
  std::uint64_t full[kMostPages];
  std::uint64_t empty[kMostPages];
  std::uint64_t task_begun;
  std::uint64_t crew_ended;
  std::uint32_t votes[2];
  RingPlace oldest[kMostWarps];  // Each warp's, between tasks.

  WorkerCounts counts;
  std::uint32_t first_record;
};

/// The notes are followed by room for this record and the next.
TW_HOST_DEVICE constexpr std::uint32_t notes_bytes(std::uint32_t argument_bytes) {
  return sizeof(WorkerNotes) + 2 * (sizeof(Record) + argument_bytes);
}

struct ListLaunch {
  // The graph's tables, which never change.
  const List* lists;
  const std::byte* records;
  const std::uint32_t* spilled_doorbells;
  const StagedLoad* loads;
  std::uint32_t graph;
  std::uint32_t workers;

  // The graph's state, which starts as zeros.
  Gate* gates;
  WorkerCounts* counts;

  // The runtime's.
  ListProgress* progress;
  std::uint32_t* failed;  // Set by any worker that fails. Later launches then do nothing.
  FailureReport* report;
  std::uint32_t* held_at_failure;  // In host memory: each worker's ListProgress::task.
  std::int64_t timeout_ns;
  SharedLayout shared;
  bool stages_ahead;

  // This launch's.
  Stamps* stamps;  // By task, if it is traced.
  std::uint32_t most_rounds;
  std::uint32_t parameters[kParameters];

  TW_HOST_DEVICE bool is_live(LiveIf live) const {
    return live.parameter >= kParameters || live.row < parameters[live.parameter];
  }
};

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace detail
}  // namespace tw::cuda
