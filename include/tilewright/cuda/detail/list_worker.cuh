#pragma once

#include <tilewright/cuda/list_runtime_base.h>

#include <tilewright/cuda/task.cuh>

namespace tw::cuda::detail {

/// One resident thread block, which runs its list once in each round.
///
/// Between tasks the first warp rings doorbells, fetches the next record and polls. What outlasts a
/// task is in shared memory where it can be, which leaves the registers to the kernels.
///
/// `Table` has a type Task, kArgumentBytes, and `run(kernel, arguments, task)`. That is called
/// before the task's gate opens, so that a kernel's setup stays off the critical path. It must call
/// `task.await_producers()` before it touches what other tasks do, and take all of its pages.
template <class Table>
class ListWorker {
 public:
  __device__ explicit ListWorker(const ListLaunch& launch) : launch_(launch), crew_(launch) {}

  __device__ __forceinline__ void run() {
    crew_.set_up();
    if (threadIdx.x < kWarp) {
      const RecordPlace first = launch_.lists[blockIdx.x].first;
      fetch(first, side_);
      if (is_leader()) {
        notes().first_record = first.first;
        notes().counts = launch_.counts[blockIdx.x];
      }
      finish_copies();
    }
    if (__syncthreads_or(is_leader() && DeviceMemory::load(launch_.failed) != 0)) return;
    if (crew_.does_other_work()) return;
    if (is_leader()) progress().graph = launch_.graph;

    for (std::uint32_t round = 0; round < launch_.most_rounds; ++round) {
      crew_.begin_round();
      if ((round > 0 && !meet()) || !run_round(round)) break;
      if (is_leader()) ++notes().counts.epoch;
    }
    crew_.finish();
    finish_copies();
    if (!is_leader()) return;
    launch_.counts[blockIdx.x] = notes().counts;
    DeviceMemory::store(&progress().task, kNoTask);
  }

 private:
  using Task = typename Table::Task;

  static constexpr std::uint32_t kRecordBytes = sizeof(Record) + Table::kArgumentBytes;
  static_assert(kRecordBytes % kCopyBytes == 0);

  __device__ static bool is_leader() { return threadIdx.x == 0; }
  __device__ WorkerNotes& notes() const { return notes_of(launch_); }
  __device__ ListProgress& progress() const { return launch_.progress[blockIdx.x]; }
  __device__ std::byte* slot(std::uint32_t side) const {
    return dynamic_shared() + launch_.shared.notes + sizeof(WorkerNotes) + side * kRecordBytes;
  }

  /// In the first warp.
  __device__ __forceinline__ void fetch(RecordPlace place, std::uint32_t side) const {
    const std::byte* from = launch_.records + std::size_t{place.first} * kCopyBytes;
#pragma unroll 1
    for (std::uint32_t unit = threadIdx.x; unit < place.units; unit += kWarp) {
      start_copy(slot(side) + unit * kCopyBytes, from + unit * kCopyBytes);
    }
  }

  /// Waits until every worker has ended the last round, and shows all that they wrote in it.
  /// Returns whether another follows.
  __device__ __forceinline__ bool meet() {
    bool ends = false;
    if (is_leader()) {
      DeviceMemory::store(&progress().task, kNoTask);
      ring_gates(launch_, 1, kMeetingGate);
      ends = !await_gate(launch_, kMeetingGate, ++notes().counts.meetings * launch_.workers) ||
             DeviceMemory::load(&launch_.gates[kStopGate].rings) == notes().counts.epoch;
    }
    return !crew_.votes_to_end(ends);
  }

  /// False after a failure. A task that is not live still waits and rings, since its consumers may
  /// rely on it to follow its own producers.
  __device__ __forceinline__ bool run_round(std::uint32_t round) {
    if (is_leader()) DeviceMemory::store(&progress().epoch, notes().counts.epoch);
    for (bool is_last = false; !is_last; side_ ^= 1) {
      const Record& record = *reinterpret_cast<const Record*>(slot(side_));
      if (is_leader() && launch_.stamps != nullptr) stamp_receipt(launch_.stamps[record.task]);
      if (is_leader()) DeviceMemory::store(&progress().task, record.task);
      if (threadIdx.x < kWarp) fetch(record.next, side_ ^ 1);

      Task task(launch_, crew_, record, round);
      if (launch_.is_live(record.live)) {
        Table::run(record.kernel, slot(side_) + sizeof(Record), task);
      } else {
        task.await_producers();
      }

      // After the barrier the record may be overwritten.
      const std::uint32_t number = record.task;
      const std::uint32_t doorbells = record.doorbells;
      const std::uint32_t own = record.inline_doorbells[threadIdx.x % kInlineDoorbells];
      is_last = record.next.first == notes().first_record;
      if (threadIdx.x < kWarp) finish_copies();
      if (crew_.votes_to_end(task.has_failed())) return false;
      if (is_leader() && launch_.stamps != nullptr) launch_.stamps[number].finished = clock64();
      if (threadIdx.x < kWarp) {
        ring_gates(launch_, doorbells, own);
        __syncwarp();  // All ring before the leader waits.
      }
      crew_.reuse_pages();
    }
    return true;
  }

  __device__ static void stamp_receipt(Stamps& stamps) {
    stamps.received_ns = DeviceMemory::nanoseconds();
    stamps.dispatched = stamps.received = stamps.released = stamps.started = clock64();
    stamps.worker = blockIdx.x;
    stamps.gated = kSkippedGate;  // Until its kernel asks to pass it.
  }

  const ListLaunch& launch_;
  typename Task::Crew crew_;
  std::uint32_t side_ = 0;  // Which of the two records is the present one.
};

template <std::uint32_t kThreads, class Table>
__global__ void __launch_bounds__(kThreads, 1)
    resident_lists(const __grid_constant__ ListLaunch launch) {
  ListWorker<Table>(launch).run();
}

/// `kCrew` threads run the tasks.
template <std::uint32_t kCrew, class Table>
ResidentKernel list_kernel() {
  constexpr std::uint32_t kThreads = kCrew + Table::Task::Crew::kOtherThreads;
  static_assert(kThreads % kWarp == 0 && kThreads >= 2 * kWarp && kThreads <= 1024,
                "a worker has 64 to 1,024 threads, in whole warps");
  return {reinterpret_cast<const void*>(&resident_lists<kThreads, Table>), kThreads, 1,
          Table::kArgumentBytes};
}

}  // namespace tw::cuda::detail
