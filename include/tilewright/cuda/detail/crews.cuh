#pragma once

#include <tilewright/cuda/detail/page_ring.cuh>

/// A worker's *crew* is the threads that run its tasks. The two kinds differ in who loads the ring,
/// and so in their barriers. All threads of a crew call each function.
namespace tw::cuda::detail {

/// The whole block, so kernels may use __syncthreads. It refills the ring after its barriers. The
/// first warp never copies: it rings doorbells, and its fence would wait for the copies.
class WholeBlock {
 public:
  static constexpr std::uint32_t kOtherThreads = 0;

  __device__ explicit WholeBlock(const ListLaunch& launch)
      : launch_(launch), loader_(launch, kWarp), oldest_(launch) {}

  __device__ static void sync() { __syncthreads(); }
  /// A barrier, which tells all whether any thread wants the worker to end.
  __device__ static bool votes_to_end(bool own) { return __syncthreads_or(own); }

  __device__ __forceinline__ void set_up() const { loader_.set_up(); }
  __device__ static bool does_other_work() { return false; }

  __device__ __forceinline__ void begin_round() {
    loader_.begin_round();
    reuse_pages();
  }
  /// The task that starts takes so many pages.
  __device__ __forceinline__ void begin_task(std::uint32_t pages) {
    owed_ = pages;
    if (!launch_.stages_ahead) reuse_pages();
  }
  __device__ bool has_page() const { return owed_ != 0; }

  /// The page is the task's until its next call, or its end.
  __device__ __forceinline__ const std::byte* next_page() {
    if (holds_page_) {
      sync();
      reuse_pages();
    }
    holds_page_ = true;
    --owed_;
    --in_flight_;
    oldest_.await_page();
    const std::byte* page = oldest_.page();
    oldest_.advance();
    return page;
  }
  __device__ __forceinline__ void drop_pages() {
    while (has_page()) next_page();
  }

  /// Refills every slot that has been taken, so a barrier must come between.
  __device__ __forceinline__ void reuse_pages() {
    holds_page_ = false;
    const std::uint32_t pages = launch_.shared.pages;
    const std::uint32_t wanted = launch_.stages_ahead || owed_ > pages ? pages : owed_;
#pragma unroll 1
    for (; in_flight_ < wanted && loader_.finds_page(); ++in_flight_) loader_.start_page();
  }

  __device__ __forceinline__ void finish() { loader_.drain(); }

 private:
  const ListLaunch& launch_;
  PageLoader loader_;
  RingCursor oldest_;
  std::uint32_t in_flight_ = 0;
  std::uint32_t owed_ = 0;
  bool holds_page_ = false;
};

/// One warp's way through some pages of a ring that a loader fills.
class PageReader {
 public:
  __device__ explicit PageReader(const ListLaunch& launch)
      : launch_(launch), oldest_(launch, kept()) {}
  PageReader(const PageReader&) = delete;
  PageReader& operator=(const PageReader&) = delete;
  __device__ ~PageReader() {
    __syncwarp();
    if (threadIdx.x % kWarp == 0) kept() = oldest_.place();
    __syncwarp();
  }

  __device__ __forceinline__ const std::byte* take() const {
    oldest_.await_page();
    return oldest_.page();
  }
  __device__ __forceinline__ void release() {
    __syncwarp();
    if (threadIdx.x % kWarp == 0) arrive(oldest_.empty());
    oldest_.advance();
  }

 private:
  __device__ RingPlace& kept() const { return notes_of(launch_).oldest[threadIdx.x / kWarp]; }

  const ListLaunch& launch_;
  RingCursor oldest_;
};

/// All warps but the last, which is the loader. A slot's `full` mbarrier tells the crew that its
/// page is there, and `empty` tells the loader that each warp is done with it. So the crew's warps
/// never wait for one another over a page, and the loader runs on through gates and rounds.
class BesideLoader {
 public:
  static constexpr std::uint32_t kOtherThreads = kWarp;

  __device__ explicit BesideLoader(const ListLaunch& launch) : launch_(launch) {}

  __device__ static void sync() { __barrier_sync_count(1, threads()); }
  /// Votes take turns with two flags, so that none spoils one that a slow thread has yet to read.
  __device__ __forceinline__ bool votes_to_end(bool own) {
    std::uint32_t& flag = notes_of(launch_).votes[vote_ ^= 1];
    if (own) atomicMax(&flag, 1);
    sync();
    return flag != 0;
  }

  __device__ __forceinline__ void set_up() const {
    PageLoader(launch_, threads()).set_up();
    WorkerNotes& notes = notes_of(launch_);
    if (threadIdx.x < launch_.shared.pages)
      set_up_mbarrier(notes.empty + threadIdx.x, threads() / kWarp);
    if (threadIdx.x < kMostWarps) notes.oldest[threadIdx.x] = {};
    if (threadIdx.x != 0) return;
    set_up_mbarrier(&notes.task_begun, 1);
    set_up_mbarrier(&notes.crew_ended, 1);
    notes.votes[0] = notes.votes[1] = 0;
  }
  /// In the loader warp, this does all of its work.
  __device__ __forceinline__ bool does_other_work() const {
    if (threadIdx.x < threads()) return false;
    PageLoader loader(launch_, threads());
    load_rounds(loader);
    loader.drain();
    return true;
  }

  __device__ static void begin_round() {}
  __device__ __forceinline__ void begin_task(std::uint32_t pages) {
    owed_ = pages;
    if (!launch_.stages_ahead && pages != 0 && threadIdx.x == 0)
      arrive(&notes_of(launch_).task_begun);
  }
  __device__ bool has_page() const { return owed_ != 0; }

  /// For a kernel that counts its own pages, and gives each back as soon as it has read it.
  __device__ PageReader reader() const { return PageReader(launch_); }

  __device__ __forceinline__ const std::byte* next_page() {
    PageReader pages = reader();
    if (holds_page_) pages.release();
    holds_page_ = true;
    --owed_;
    return pages.take();
  }
  __device__ __forceinline__ void drop_pages() {
    while (has_page()) next_page();
    if (holds_page_) reader().release();
    holds_page_ = false;
  }
  __device__ static void reuse_pages() {}

  __device__ __forceinline__ void finish() const {
    if (threadIdx.x == 0) arrive(&notes_of(launch_).crew_ended);
  }

 private:
  __device__ static std::uint32_t threads() { return blockDim.x - kOtherThreads; }

  __device__ __forceinline__ void load_rounds(PageLoader& loader) const {
    std::uint32_t tasks = 0;
#pragma unroll 1
    for (std::uint32_t round = 0; round < launch_.most_rounds; ++round) {
      loader.begin_round();
      if (!loader.finds_page()) return;  // Then no round has one.
      do {
        if (!launch_.stages_ahead && loader.begins_task() &&
            !awaits(&notes_of(launch_).task_begun, tasks++ % 2))
          return;
        if (!awaits(loader.cursor().empty(), loader.cursor().place().parity ^ 1)) return;
        loader.start_page();
      } while (loader.finds_page());
    }
  }

  /// False if the crew has ended early. The lanes vote, so that all take the same way.
  __device__ __forceinline__ bool awaits(std::uint64_t* mbarrier, std::uint32_t parity) const {
    while (__any_sync(~0U, !phase_completes_soon(mbarrier, parity))) {
      if (__any_sync(~0U, phase_is_complete(&notes_of(launch_).crew_ended, 0))) return false;
    }
    return true;
  }

  const ListLaunch& launch_;
  std::uint32_t owed_ = 0;
  std::uint32_t vote_ = 0;
  bool holds_page_ = false;
};

}  // namespace tw::cuda::detail
