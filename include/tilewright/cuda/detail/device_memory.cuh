#pragma once

#include <cuda_pipeline_primitives.h>

#include <cstdint>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#error "tilewright needs compute capability 8.0 or later: pass -arch=sm_80 or above"
#endif

namespace tw::cuda::detail {

/// Atomics on global memory at device scope, relaxed unless the name says otherwise.
struct DeviceMemory {
  /// Polls between looks for other work: about 2 us, which is what parking and resuming cost. With
  /// fewer, strands leave their multiprocessor over waits that were about to end; with more, ready
  /// work sits idle.
  static constexpr std::uint32_t kPatience = 8;

  static __device__ std::uint32_t load(const std::uint32_t* word) {
    std::uint32_t value;
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
    return value;
  }
  static __device__ std::uint32_t load_acquire(const std::uint32_t* word) {
    std::uint32_t value;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
    return value;
  }
  static __device__ void store(std::uint32_t* word, std::uint32_t value) {
    asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
  }
  /// An add that the thread does not wait for.
  static __device__ void post_add(std::uint32_t* word, std::uint32_t value) {
    asm volatile("red.relaxed.gpu.global.add.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
  }
  static __device__ std::uint32_t fetch_add(std::uint32_t* word, std::uint32_t value) {
    std::uint32_t before;
    asm volatile("atom.relaxed.gpu.global.add.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(word), "r"(value)
                 : "memory");
    return before;
  }
  static __device__ std::uint32_t fetch_and(std::uint32_t* word, std::uint32_t mask) {
    std::uint32_t before;
    asm volatile("atom.relaxed.gpu.global.and.b32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(word), "r"(mask)
                 : "memory");
    return before;
  }
  /// Acquires and releases. It covers what other threads of the block did before a barrier.
  static __device__ void fence() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

  static __device__ std::int64_t nanoseconds() {
    std::int64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
  }
};

/// The same address, which all lanes must pass, kept in registers from here on. Left to itself, the
/// compiler works it out again from a special register for each task.
template <class T>
__device__ T* pinned_shared(T* object) {
  const auto address = static_cast<std::uint32_t>(__cvta_generic_to_shared(object));
  return static_cast<T*>(__cvta_shared_to_generic(__shfl_sync(~0U, address, 0)));
}
template <class T>
__device__ T* pinned_global(T* object) {
  return reinterpret_cast<T*>(__shfl_sync(~0U, reinterpret_cast<std::uint64_t>(object), 0));
}

/// Starts a copy of 16 bytes from global to shared memory.
__device__ inline void start_copy(void* to, const void* from) {
  __pipeline_memcpy_async(to, from, 16);
}

/// Waits for this thread's copies. Others see them after a barrier.
__device__ inline void finish_copies() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
}

__device__ inline void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

}  // namespace tw::cuda::detail
