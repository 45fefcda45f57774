#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

/// What the runtime needs from the processor and the operating system.
namespace tw::runtime {

inline constexpr std::size_t kCacheLine = 64;

using Nanoseconds = std::int64_t;

inline Nanoseconds now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// One turn of a polling loop.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

/// Takes a line from other cores in one step, where a read and then a write would take two.
inline void prefetch_for_write(const void* address) {
#if defined(__x86_64__)
  // The builtin gives a read prefetch unless the whole program is built for newer processors.
  asm volatile("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

Nanoseconds processor_time_of_this_thread();

/// The core that this thread is on just now, or -1 if the system does not say.
int current_core();

}  // namespace tw::runtime
