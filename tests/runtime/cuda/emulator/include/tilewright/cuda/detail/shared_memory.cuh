#pragma once

#include "intrinsics.h"

/// Stands in for the header of this name.
namespace tw::cuda::detail {

inline std::byte* dynamic_shared() { return emulator::present.shared; }
inline bool has_copy_engine() { return emulator::present.has_copy_engine; }

using emulator::arrive;
using emulator::phase_is_complete;
using emulator::set_up_mbarrier;

inline bool phase_completes_soon(std::uint64_t* mbarrier, std::uint32_t parity) {
  return phase_is_complete(mbarrier, parity);
}
inline void await_phase(std::uint64_t* mbarrier, std::uint32_t parity) {
  while (!phase_is_complete(mbarrier, parity)) continue;
}
inline void arrive_after_copies(std::uint64_t* mbarrier) {
  emulator::arrive_with_copies(mbarrier, 0);
}
inline void arrive_expecting(std::uint64_t* mbarrier, std::uint32_t bytes) {
  emulator::arrive_with_copies(mbarrier, bytes);
}
inline void start_bulk_copy(void* to, const void* from, std::uint32_t bytes,
                            std::uint64_t* mbarrier) {
  emulator::start_copy(to, from, bytes, mbarrier);
}

}  // namespace tw::cuda::detail
