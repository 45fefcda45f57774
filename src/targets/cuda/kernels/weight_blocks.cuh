#pragma once

#include "targets/cuda/kernels/common.cuh"

/// From a packed block to the tensor cores' registers.
namespace tw::gpu {

/// Eight neighbouring values of 16 bits, in order.
struct Pairs {
  std::uint32_t at[4];
};

/// A byte from the table for each of the four codes in the low 16 bits.
__device__ __forceinline__ std::uint32_t levels_of(std::uint32_t codes, uint4 table) {
  const std::uint32_t in_half = codes & 0x7777;
  return __byte_perm(__byte_perm(table.x, table.y, in_half), __byte_perm(table.z, table.w, in_half),
                     0x3210 | (codes & 0x8888) >> 1);
}

/// The eight weights of a column from row `8 * part` on. Integers become float16.
template <Packing kPacking>
__device__ __forceinline__ Pairs weights_of(const std::byte* block, Int column, Int part,
                                            uint4 table) {
  const Int place = column * 4 + part;
  if constexpr (bits_of(kPacking) == 16) {
    const uint4 words = reinterpret_cast<const uint4*>(block)[place];
    return {words.x, words.y, words.z, words.w};
  } else {
    uint2 levels;  // Four values a, b, c, d lie as a, c, b, d.
    if constexpr (kPacking == Packing::kInt8) {
      levels = reinterpret_cast<const uint2*>(block)[place];
    } else {
      const std::uint32_t codes = reinterpret_cast<const std::uint32_t*>(block)[place];
      levels = {levels_of(codes, table), levels_of(codes >> 16, table)};
    }
    Pairs pairs{levels.x, levels.x >> 8, levels.y, levels.y >> 8};
    constexpr std::uint32_t kTwice1024 = 0x64006400;  // Its last digit is worth one.
    const __half2 scale_and_zero =
        reinterpret_cast<const __half2*>(block + value_bytes(kPacking))[column];
#pragma unroll
    for (std::uint32_t& pair : pairs.at) {
      const __half2 own =
          __hsub2(bits_as<__half2>((pair & 0xFF00FF) | kTwice1024), bits_as<__half2>(kTwice1024));
      pair = bits_as<std::uint32_t>(
          __hmul2(__hsub2(own, __high2half2(scale_and_zero)), __low2half2(scale_and_zero)));
    }
    return pairs;
  }
}

/// Balances and mixes a segment of a row, as its weights were. Each lane has four values, from `k`
/// on, and the whole warp has to call it.
__device__ __forceinline__ float4 mixed(float4 x, const Decoding& decoding, Int k, Int size) {
  if (decoding.balance != nullptr) {
    const float4 by = load_four(decoding.balance, 1, k, size, true);
    x = {x.x * by.x, x.y * by.y, x.z * by.z, x.w * by.w};
  }
  x = {x.x + x.y, x.x - x.y, x.z + x.w, x.z - x.w};
  x = {x.x + x.z, x.y + x.w, x.x - x.z, x.y - x.w};
#pragma unroll
  for (Int apart = 1; apart < kMixedRun / 4; apart *= 2) {
    const float sign = (lane_id() & apart) == 0 ? 1 : -1;
    const auto one = [&](float own) { return sign * own + __shfl_xor_sync(kAllLanes, own, apart); };
    x = {one(x.x), one(x.y), one(x.z), one(x.w)};
  }
  return x;
}

}  // namespace tw::gpu
