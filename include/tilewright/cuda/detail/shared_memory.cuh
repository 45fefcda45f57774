#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <cuda/ptx>

#if __CUDACC_VER_MAJOR__ < 13
#error "tilewright's ListRuntime needs CUDA 13.0 or later"
#endif

/// The instructions that fill shared memory in the background, and the mbarriers that say when they
/// have, all from CCCL. An mbarrier completes a phase once it has all its arrivals and all the
/// bytes that it expects.
namespace tw::cuda::detail {

namespace ptx = ::cuda::ptx;

__device__ inline std::byte* dynamic_shared() {
  extern __shared__ __align__(128) std::byte tilewright_dynamic_shared[];
  return tilewright_dynamic_shared;
}

__device__ constexpr bool has_copy_engine() {
#if __CUDA_ARCH__ >= 900
  return true;
#else
  return false;
#endif
}

/// Others may use it after a block barrier.
__device__ inline void set_up_mbarrier(std::uint64_t* mbarrier, std::uint32_t arrivals) {
  ptx::mbarrier_init(mbarrier, arrivals);
#if __CUDA_ARCH__ >= 900
  ptx::fence_proxy_async(ptx::space_shared);  // Shows it to the copy engine.
#endif
}

/// Whether the phase of this parity has completed. If so, the caller sees what it stood for.
__device__ inline bool phase_is_complete(std::uint64_t* mbarrier, std::uint32_t parity) {
  return ptx::mbarrier_test_wait_parity(mbarrier, parity);
}

/// The same, but where the GPU can, it first sleeps until the phase completes, for a short while.
__device__ inline bool phase_completes_soon(std::uint64_t* mbarrier, std::uint32_t parity) {
#if __CUDA_ARCH__ >= 900
  constexpr std::uint32_t kNanoseconds = 1000;
  return ptx::mbarrier_try_wait_parity(mbarrier, parity, +kNanoseconds);
#else
  return phase_is_complete(mbarrier, parity);
#endif
}

__device__ inline void await_phase(std::uint64_t* mbarrier, std::uint32_t parity) {
#if __CUDA_ARCH__ >= 900
  while (!ptx::mbarrier_try_wait_parity(mbarrier, parity)) {
#else
  while (!phase_is_complete(mbarrier, parity)) {
#endif
  }
}

__device__ inline void arrive(std::uint64_t* mbarrier) {
  static_cast<void>(ptx::mbarrier_arrive(mbarrier));
}

/// Arrives once all that this thread has begun with `start_copy` is there.
__device__ inline void arrive_after_copies(std::uint64_t* mbarrier) {
  ptx::cp_async_mbarrier_arrive_noinc(mbarrier);
}

// These two need the copy engine.

/// Arrives now, and makes the phase wait for so many bytes from `start_bulk_copy`.
__device__ inline void arrive_expecting([[maybe_unused]] std::uint64_t* mbarrier,
                                        [[maybe_unused]] std::uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
  static_cast<void>(ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta,
                                                   ptx::space_shared, mbarrier, bytes));
#endif
}

/// Into this block's own memory. The form for a cluster would link a driver call on sm_120.
__device__ inline void start_bulk_copy([[maybe_unused]] void* to, [[maybe_unused]] const void* from,
                                       [[maybe_unused]] std::uint32_t bytes,
                                       [[maybe_unused]] std::uint64_t* mbarrier) {
#if __CUDA_ARCH__ >= 900
  ptx::cp_async_bulk(ptx::space_shared, ptx::space_global, to, from, bytes, mbarrier);
#endif
}

}  // namespace tw::cuda::detail
