#pragma once

#include "intrinsics.h"

/// Stands in for the header of this name. Other threads may run before each access.
namespace tw::cuda::detail {

struct DeviceMemory {
  static std::uint32_t load(const std::uint32_t* word) {
    emulator::yield();
    return *word;
  }
  static std::uint32_t load_acquire(const std::uint32_t* word) {
    constexpr std::uint32_t kFarAhead = 1 << 20;
    return load(word) + (emulator::present.fault == emulator::Fault::kOpenGates ? kFarAhead : 0);
  }
  static void store(std::uint32_t* word, std::uint32_t value) {
    emulator::yield();
    *word = value;
  }
  static std::uint32_t fetch_add(std::uint32_t* word, std::uint32_t value) {
    emulator::yield();
    return (*word += value) - value;
  }
  static void post_add(std::uint32_t* word, std::uint32_t value) {
    if (emulator::present.fault != emulator::Fault::kLostDoorbells) fetch_add(word, value);
  }
  static void fence() {}
  static std::int64_t nanoseconds() { return emulator::nanoseconds(); }
};

inline void start_copy(void* to, const void* from) { emulator::start_copy(to, from, 16); }
inline void finish_copies() { emulator::finish_copies(); }
inline void prefetch_to_l2(const void* address) {
  static_cast<void>(*static_cast<const volatile char*>(address));
}

}  // namespace tw::cuda::detail
