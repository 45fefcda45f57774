#pragma once

#include <tilewright/cuda/detail/list_launch.h>

#include <tilewright/cuda/detail/device_memory.cuh>
#include <tilewright/cuda/detail/shared_memory.cuh>

namespace tw::cuda::detail {

/// Streams a worker's staged views through its shared memory, as far ahead of their tasks as there
/// are free pages. All threads call each function, and each keeps its own copy of the state.
///
/// The first warp never copies. It rings doorbells, and its fence would wait for the copies.
class PageRing {
 public:
  __device__ explicit PageRing(const ListLaunch& launch) : launch_(launch) {}

  /// A block barrier must follow.
  __device__ __forceinline__ void set_up() const {
    if (threadIdx.x < launch_.shared.pages) {
      set_up_mbarrier(mbarrier(threadIdx.x), has_copy_engine() ? 1 : blockDim.x - kWarp);
    }
  }

  /// Only once all pages of the last round have been taken.
  __device__ __forceinline__ void begin_round(const StagedLoad* first) {
    next_ = first;
    go_to_next_load();
  }

  /// The task that starts takes so many pages.
  __device__ __forceinline__ void begin_task(std::uint32_t pages) {
    owed_ = pages;
    if (!launch_.stages_ahead) refill();
  }
  __device__ __forceinline__ bool has_page() const { return owed_ != 0; }

  /// The page is the task's until its next call, or its end.
  __device__ __forceinline__ const std::byte* take() {
    if (holds_page_) {
      __syncthreads();
      refill();
    }
    holds_page_ = true;
    --owed_;
    return await_oldest();
  }

  /// Reuses every page that has been taken, so a block barrier must come between.
  __device__ __forceinline__ void refill() {
    holds_page_ = false;
    const std::uint32_t pages = launch_.shared.pages;
    const std::uint32_t wanted = launch_.stages_ahead || owed_ > pages ? pages : owed_;
#pragma unroll 1
    for (; in_flight_ < wanted; ++in_flight_) {
      while (!launch_.is_live(load_.live)) go_to_next_load();
      if (load_.rows == 0) return;
      const std::uint32_t slot = oldest_ + in_flight_;
      start_page(slot < pages ? slot : slot - pages);
      done_bytes_ += load_.slice_bytes;
      if (done_bytes_ >= load_.row_bytes) go_to_next_load();
    }
  }

  /// A worker must not leave while copies are on their way into its shared memory.
  __device__ __forceinline__ void drain() {
    while (in_flight_ != 0) await_oldest();
  }

 private:
  __device__ std::uint64_t* mbarrier(std::uint32_t slot) const {
    return reinterpret_cast<std::uint64_t*>(dynamic_shared() + launch_.shared.notes) + slot;
  }
  __device__ std::byte* page(std::uint32_t slot) const {
    return dynamic_shared() + launch_.shared.first_page + slot * launch_.shared.page_bytes;
  }

  /// Nothing looks at it until another page is free, so this seldom waits for memory.
  __device__ __forceinline__ void go_to_next_load() {
    load_ = *next_++;
    done_bytes_ = 0;
  }

  __device__ __forceinline__ void start_page(std::uint32_t slot) const {
    if (threadIdx.x < kWarp || (has_copy_engine() && threadIdx.x != kWarp)) return;
    const std::uint32_t bytes = min(load_.slice_bytes, load_.row_bytes - done_bytes_);
    if (has_copy_engine()) arrive_expecting(mbarrier(slot), load_.rows * bytes);
#pragma unroll 1
    for (std::uint32_t row = 0; row < load_.rows; ++row) {
      std::byte* to = page(slot) + row * load_.slice_bytes;
      const std::byte* from = load_.first + std::size_t{row} * load_.pitch + done_bytes_;
      if (has_copy_engine()) {
        start_bulk_copy(to, from, bytes, mbarrier(slot));
        continue;
      }
      const std::uint32_t step = (blockDim.x - kWarp) * kCopyBytes;
#pragma unroll 1
      for (std::uint32_t at = (threadIdx.x - kWarp) * kCopyBytes; at < bytes; at += step) {
        start_copy(to + at, from + at);
      }
    }
    if (!has_copy_engine()) arrive_after_copies(mbarrier(slot));
  }

  /// It needs no limit, since it waits for memory and not for another worker.
  __device__ __forceinline__ const std::byte* await_oldest() {
    const std::uint32_t slot = oldest_;
    while (!phase_is_complete(mbarrier(slot), parity_)) {
    }
    --in_flight_;
    if (++oldest_ == launch_.shared.pages) {
      oldest_ = 0;
      parity_ ^= 1;
    }
    return page(slot);
  }

  const ListLaunch& launch_;
  const StagedLoad* next_ = nullptr;
  StagedLoad load_{};  // That the next page to start comes from.
  std::uint32_t done_bytes_ = 0;

  std::uint32_t oldest_ = 0;  // The slot of the next page to take.
  std::uint32_t parity_ = 0;  // Of the number of times that it has been taken before.
  std::uint32_t in_flight_ = 0;
  std::uint32_t owed_ = 0;
  bool holds_page_ = false;
};

}  // namespace tw::cuda::detail
