#pragma once

#include <bit>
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

/// To nearest, with ties away from zero.
inline std::uint32_t to_tf32(float x) {
  const auto bits = std::bit_cast<std::uint32_t>(x);
  return std::isfinite(x) ? (bits + 0x1000) & ~0x1FFFU : bits;
}

}  // namespace tw::gpu
