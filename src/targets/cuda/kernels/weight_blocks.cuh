#pragma once

#include "targets/cuda/kernels/common.cuh"

/// From a packed block to the tensor cores' registers.
namespace tw::gpu {

/// Eight neighbouring values of 16 bits, in order.
struct Pairs {
  std::uint32_t at[4];
};

/// The eight weights of a column from row `8 * part` on. Integers become float16.
template <Format kFormat>
__device__ __forceinline__ Pairs weights_of(const std::byte* block, Int column, Int part) {
  const Int place = column * 4 + part;
  if constexpr (bits_of(kFormat) == 16) {
    const uint4 words = reinterpret_cast<const uint4*>(block)[place];
    return {words.x, words.y, words.z, words.w};
  } else {
    Pairs pairs;
    if constexpr (kFormat == Format::kInt8) {  // Four values a, b, c, d lie as a, c, b, d.
      const uint2 words = reinterpret_cast<const uint2*>(block)[place];
      pairs = {words.x, words.x >> 8, words.y, words.y >> 8};
    } else {  // The even ones come first.
      const std::uint32_t word = reinterpret_cast<const std::uint32_t*>(block)[place];
      pairs = {word, word >> 4, word >> 8, word >> 12};
    }
    constexpr std::uint32_t kCodes = ((1U << bits_of(kFormat)) - 1) * 0x10001;
    constexpr std::uint32_t kTwice1024 = 0x64006400;  // Its last digit is worth one.
    const __half2 scale_and_zero =
        reinterpret_cast<const __half2*>(block + value_bytes(kFormat))[column];
#pragma unroll
    for (std::uint32_t& pair : pairs.at) {
      const __half2 codes =
          __hsub2(bits_as<__half2>((pair & kCodes) | kTwice1024), bits_as<__half2>(kTwice1024));
      pair = bits_as<std::uint32_t>(
          __hmul2(__hsub2(codes, __high2half2(scale_and_zero)), __low2half2(scale_and_zero)));
    }
    return pairs;
  }
}

}  // namespace tw::gpu
