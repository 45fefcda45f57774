#pragma once

#include <tilewright/cuda/detail/list_launch.h>

#include <tilewright/cuda/detail/device_memory.cuh>
#include <tilewright/cuda/detail/shared_memory.cuh>

/// The ring of pages through which a worker's staged views pass. Each thread keeps its own copy of
/// this state.
namespace tw::cuda::detail {

__device__ inline WorkerNotes& notes_of(const ListLaunch& launch) {
  return *reinterpret_cast<WorkerNotes*>(dynamic_shared() + launch.shared.notes);
}

/// Goes round the ring.
class RingCursor {
 public:
  __device__ explicit RingCursor(const ListLaunch& launch, RingPlace place = {})
      : launch_(launch), at_(place) {}

  __device__ RingPlace place() const { return at_; }
  __device__ std::byte* page() const {
    return dynamic_shared() + launch_.shared.first_page + at_.slot * launch_.shared.page_bytes;
  }
  /// Each lap completes one phase of both.
  __device__ std::uint64_t* full() const { return notes_of(launch_).full + at_.slot; }
  __device__ std::uint64_t* empty() const { return notes_of(launch_).empty + at_.slot; }

  __device__ __forceinline__ void advance() {
    if (++at_.slot == launch_.shared.pages) at_ = {0, at_.parity ^ 1};
  }

  /// These need no time limit, since they wait for memory and not for another worker.
  __device__ __forceinline__ void await_page() const { await_phase(full(), at_.parity); }
  __device__ __forceinline__ void await_page_of_last_lap() const {
    await_phase(full(), at_.parity ^ 1);
  }

 private:
  const ListLaunch& launch_;
  RingPlace at_;
};

/// Goes through a worker's staged views, and copies them into the ring a page at a time.
class PageLoader {
 public:
  /// The threads from `first_thread` on copy. With a copy engine, only the first of them does.
  __device__ PageLoader(const ListLaunch& launch, std::uint32_t first_thread)
      : launch_(launch), first_thread_(first_thread), cursor_(launch) {}

  /// A block barrier must follow.
  __device__ __forceinline__ void set_up() const {
    if (threadIdx.x < launch_.shared.pages)
      set_up_mbarrier(notes_of(launch_).full + threadIdx.x, has_copy_engine() ? 1 : copiers());
  }

  __device__ __forceinline__ void begin_round() {
    next_ = launch_.loads + launch_.lists[blockIdx.x].first_load;
    go_to_next_load();
  }

  /// Whether the round has another page.
  __device__ __forceinline__ bool finds_page() {
    while (!launch_.is_live(load_.live)) go_to_next_load();
    return load_.rows != 0;
  }
  /// Whether that page is its task's first.
  __device__ bool begins_task() const { return done_bytes_ == 0 && !load_.continues_task; }
  /// Where it goes.
  __device__ const RingCursor& cursor() const { return cursor_; }

  __device__ __forceinline__ void start_page() {
    if (done_bytes_ == 0 && threadIdx.x == first_thread_) prefetch_to_l2(next_);
    const std::uint32_t bytes = min(load_.slice_bytes, load_.row_bytes - done_bytes_);
    if (has_copy_engine() ? threadIdx.x == first_thread_ : threadIdx.x >= first_thread_)
      copy_rows(bytes);
    cursor_.advance();
    done_bytes_ += bytes;
    if (done_bytes_ == load_.row_bytes) go_to_next_load();
  }

  /// A worker must not leave while copies are on their way into its shared memory. A fresh mbarrier
  /// counts the phase before its first as complete.
  __device__ __forceinline__ void drain() {
#pragma unroll 1
    for (std::uint32_t i = 0; i < launch_.shared.pages; ++i, cursor_.advance())
      cursor_.await_page_of_last_lap();
  }

 private:
  __device__ std::uint32_t copiers() const { return blockDim.x - first_thread_; }

  /// It has been prefetched, and the ring's other pages are on their way meanwhile.
  __device__ __forceinline__ void go_to_next_load() {
    load_ = *next_++;
    done_bytes_ = 0;
  }

  __device__ __forceinline__ void copy_rows(std::uint32_t bytes) const {
    if (has_copy_engine()) arrive_expecting(cursor_.full(), load_.rows * bytes);
#pragma unroll 1
    for (std::uint32_t row = 0; row < load_.rows; ++row) {
      std::byte* to = cursor_.page() + row * load_.slice_bytes;
      const std::byte* from = load_.first + std::size_t{row} * load_.pitch + done_bytes_;
      if (has_copy_engine()) {
        start_bulk_copy(to, from, bytes, cursor_.full());
        continue;
      }
      const std::uint32_t step = copiers() * kCopyBytes;
#pragma unroll 4
      for (std::uint32_t at = (threadIdx.x - first_thread_) * kCopyBytes; at < bytes; at += step) {
        start_copy(to + at, from + at);
      }
    }
    if (!has_copy_engine()) arrive_after_copies(cursor_.full());
  }

  const ListLaunch& launch_;
  std::uint32_t first_thread_;
  RingCursor cursor_;
  const StagedLoad* next_ = nullptr;
  StagedLoad load_{};  // That the next page comes from.
  std::uint32_t done_bytes_ = 0;
};

}  // namespace tw::cuda::detail
