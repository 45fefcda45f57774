#pragma once

#include <cstdint>
#include <cuda/ptx>
#include <cute/arch/mma_sm80.hpp>

/// sums[16, 8] += a[16, k] b[k, 8], by all lanes of a warp. Lane 4 g + t holds, of
///   sums: (g, 2t) (g, 2t + 1) (g + 8, 2t) (g + 8, 2t + 1)
///   a:    (g, t) (g + 8, t) (g, t + 4) (g + 8, t + 4)
///   b:    (t, g) (t + 4, g)
/// where k counts registers, each of which has two values of 16 bits or one of TF32.
namespace tw::gpu {

template <class Instruction>
__device__ __forceinline__ void issue(float (&sums)[4], const std::uint32_t (&a)[4],
                                      const std::uint32_t (&b)[2]) {
  Instruction::fma(sums[0], sums[1], sums[2], sums[3], a[0], a[1], a[2], a[3], b[0], b[1], sums[0],
                   sums[1], sums[2], sums[3]);
}

/// As __byte_perm, for a selector whose low four nibbles are below 8. It spares the masking of
/// them.
__device__ __forceinline__ std::uint32_t pick_bytes(std::uint32_t low, std::uint32_t high,
                                                    std::uint32_t selector) {
  return ::cuda::ptx::prmt(low, high, selector);
}

}  // namespace tw::gpu
