#pragma once

#include <type_traits>

#include "targets/cuda/kernels/common.cuh"
#include "targets/cuda/kernels/tensor_cores.cuh"

/// From a packed block to the tensor cores' registers. A strip is their left operand, and eight
/// rows are their right one, so a single row wastes little.
namespace tw::gpu {

/// A byte from the table for each of eight codes. Only a selector's low 16 bits count.
__device__ __forceinline__ uint2 levels_of(std::uint32_t codes, uint4 table) {
  const auto four = [&](std::uint32_t in_half, std::uint32_t halves) {
    return pick_bytes(pick_bytes(table.x, table.y, in_half), pick_bytes(table.z, table.w, in_half),
                      halves);
  };
  const std::uint32_t in_half = codes & 0x77777777;
  const std::uint32_t halves = 0x32103210 | (codes >> 1 & 0x44444444);
  return {four(in_half, halves), four(in_half >> 16, halves >> 16)};
}

/// Two of the four levels as weights in float16: the first two, or the second.
template <Int kPair>
__device__ __forceinline__ std::uint32_t weights_of(std::uint32_t levels,
                                                    std::uint32_t scale_and_zero) {
  // A byte is a subnormal float16 as it stands, worth 2^-24 a step.
  const auto tiny = bits_as<__half2>(__byte_perm(levels, 0, kPair == 0 ? 0x4140 : 0x4342));
  const auto both = bits_as<__half2>(scale_and_zero);
  const __half2 own =
      __hfma2(tiny, __float2half2_rn(kLevelUnit * 0x1p24F), __hneg2(__high2half2(both)));
  return bits_as<std::uint32_t>(__hmul2(own, __low2half2(both)));
}

/// One lane's share of a block, as `place_in_block` has it.
template <Packing kPacking>
class WeightBlock {
 public:
  __device__ __forceinline__ WeightBlock(const std::byte* block, uint4 table) {
    if constexpr (bits_of(kPacking) == 16) {
#pragma unroll
      for (Int i = 0; i < 2; ++i) {
        const uint4 words = reinterpret_cast<const uint4*>(block)[i * kLanes + lane_id()];
        set(i, words);
      }
    } else {
      uint4 levels;
      if constexpr (kPacking == Packing::kInt8) {
        levels = reinterpret_cast<const uint4*>(block)[lane_id()];
      } else {
        const uint2 codes = reinterpret_cast<const uint2*>(block)[lane_id()];
        const uint2 first = levels_of(codes.x, table);
        const uint2 second = levels_of(codes.y, table);
        levels = {first.x, first.y, second.x, second.y};
      }
      const uint2 scales =
          reinterpret_cast<const uint2*>(block + value_bytes(kPacking))[lane_id() / 4];
      const auto decoded = [&](std::uint32_t first, std::uint32_t second) {
        return uint4{weights_of<0>(first, scales.x), weights_of<1>(first, scales.y),
                     weights_of<0>(second, scales.x), weights_of<1>(second, scales.y)};
      };
      set(0, decoded(levels.x, levels.y));
      set(1, decoded(levels.z, levels.w));
    }
  }

  /// Adds one half of the block's terms. Lane 4 g + t gives values 8 t to 8 t + 7 of row g. That is
  /// not the order in which the tensor cores count them, but a sum does not mind.
  template <Int kHalf>
  __device__ __forceinline__ void multiply(float (&sums)[4], uint4 row) const {
    issue<SixteenBitProduct<kPacking == Packing::kBF16>>(
        sums, fragments_[kHalf], {kHalf == 0 ? row.x : row.z, kHalf == 0 ? row.y : row.w});
  }

 private:
  __device__ __forceinline__ void set(Int i, uint4 words) {
    fragments_[i][0] = words.x;
    fragments_[i][1] = words.y;
    fragments_[i][2] = words.z;
    fragments_[i][3] = words.w;
  }

  std::uint32_t fragments_[2][4];
};

/// Calls `visit` with a type whose `value` is the packing.
template <class Visit>
__device__ __forceinline__ void with_packing(Packing packing, Visit visit) {
  if (packing == Packing::kF16) return visit(std::integral_constant<Packing, Packing::kF16>());
  if (packing == Packing::kInt4) return visit(std::integral_constant<Packing, Packing::kInt4>());
  if (packing == Packing::kInt8) return visit(std::integral_constant<Packing, Packing::kInt8>());
  visit(std::integral_constant<Packing, Packing::kBF16>());
}

/// Balances and mixes a segment of a row, as its weights were. Each lane has four values, and the
/// whole warp has to call it.
__device__ __forceinline__ float4 mixed(float4 x, float4 balance) {
  x = times(x, balance);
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
