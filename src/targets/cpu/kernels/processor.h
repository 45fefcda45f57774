#pragma once

#include <cstdint>

/// What this processor has, beyond what Highway tells apart.
namespace tw::kernels {

/// The size of a core's L2 cache.
std::int64_t second_cache_bytes();

/// Whether it has an instruction for the dot product of bytes: VNNI on x86, or SDOT on Arm.
bool has_byte_dot();
/// For tests and benchmarks of the kernels that do without it.
void allow_byte_dot(bool allowed);

/// What is known of the unsigned and the signed bytes of such a product. Some processors are faster
/// if they know more.
enum class ByteRanges : std::uint8_t {
  kSmallUnsigned,  // Below 128.
  kSmallSigned,    // At most kLargestSmallByte in size.
  kSymmetric,      // No signed one is -128.
  kAny,
};
inline constexpr int kLargestSmallByte = 64;

/// The dot product of bfloat16 pairs.
bool can_multiply_pairs();

}  // namespace tw::kernels
