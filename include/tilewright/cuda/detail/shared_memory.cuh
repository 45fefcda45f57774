#pragma once

#include <cstddef>
#include <cstdint>

/// The instructions that fill shared memory in the background, and the mbarriers that say when they
/// have. An mbarrier completes a phase once it has all its arrivals and all the bytes it expects.
namespace tw::cuda::detail {

__device__ inline std::byte* dynamic_shared() {
  extern __shared__ __align__(128) std::byte tilewright_dynamic_shared[];
  return tilewright_dynamic_shared;
}

__device__ inline std::uint32_t shared_address(const void* object) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(object));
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
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(mbarrier)), "r"(arrivals)
               : "memory");
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");  // Shows it to the copy engine.
#endif
}

/// Whether the phase of this parity has completed. If so, the caller sees what it stood for.
__device__ inline bool phase_is_complete(std::uint64_t* mbarrier, std::uint32_t parity) {
  std::uint32_t complete;
  asm volatile(
#if __CUDA_ARCH__ >= 900
      "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
#else
      "{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2;"
#endif
      " selp.u32 %0, 1, 0, p; }"
      : "=r"(complete)
      : "r"(shared_address(mbarrier)), "r"(parity)
      : "memory");
  return complete != 0;
}

/// Arrives once all that this thread has begun with `start_copy` is there.
__device__ inline void arrive_after_copies(std::uint64_t* mbarrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(mbarrier))
               : "memory");
}

// These two need the copy engine.

/// Arrives now, and makes the phase wait for so many bytes from `start_bulk_copy`.
__device__ inline void arrive_expecting([[maybe_unused]] std::uint64_t* mbarrier,
                                        [[maybe_unused]] std::uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
  // Orders what threads did to the page, before the last block barrier, with the copy engine.
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(mbarrier)),
      "r"(bytes)
      : "memory");
#endif
}

/// What it copies is read once, so that is the first to leave L2, and activations stay there.
__device__ inline void start_bulk_copy([[maybe_unused]] void* to, [[maybe_unused]] const void* from,
                                       [[maybe_unused]] std::uint32_t bytes,
                                       [[maybe_unused]] std::uint64_t* mbarrier) {
#if __CUDA_ARCH__ >= 900
  std::uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1], %2, [%3], %4;" ::"r"(shared_address(to)),
      "l"(from), "r"(bytes), "r"(shared_address(mbarrier)), "l"(policy)
      : "memory");
#endif
}

}  // namespace tw::cuda::detail
