#pragma once

#include <cstdint>

/// What this processor has, beyond what Highway tells apart.
namespace tw::kernels {

/// The size of a core's L2 cache.
std::int64_t second_cache_bytes();

/// The dot product of bytes.
bool uses_vnni();
/// For tests and benchmarks of the kernels that do without it.
void allow_vnni(bool allowed);

/// The dot product of bfloat16 pairs.
bool can_multiply_pairs();

}  // namespace tw::kernels
