#pragma once

#include <cute/arch/mma_sm80.hpp>

#include "intrinsics.h"

/// Stands in for the header of this name.
namespace tw::gpu {

struct Fragments {
  float* sums;
  const std::uint32_t* a;
  const std::uint32_t* b;
};

/// On the Fragments of all lanes.
template <class Instruction>
void multiply_fragments(void* const* lanes);

template <class Instruction>
void issue(float (&sums)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  Fragments own{sums, a, b};
  emulator::warp_collective(&own, multiply_fragments<Instruction>);
}

inline std::uint32_t pick_bytes(std::uint32_t low, std::uint32_t high, std::uint32_t selector) {
  if ((selector & 0x8888) != 0) emulator::fail("a selector of bytes would spread a sign");
  return __byte_perm(low, high, selector);
}

}  // namespace tw::gpu
