#include "targets/cpu/kernels/processor.h"

#include <unistd.h>

#include <atomic>

#include "targets/cpu/kernels/packed_matrix.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace tw::kernels {
namespace {

std::atomic<bool> byte_dot_is_allowed = true;

}  // namespace

#if defined(__x86_64__)

bool has_byte_dot() {
  static const bool has_narrow = [] {
    unsigned features = 0;
    unsigned other = 0;
    return __get_cpuid_count(7, 1, &features, &other, &other, &other) != 0 &&
           (features & bit_AVXVNNI) != 0;
  }();
  const std::int64_t lanes = panel_shape().lanes;
  return byte_dot_is_allowed &&
         (lanes == 16 ? __builtin_cpu_supports("avx512vnni") != 0 : lanes == 8 && has_narrow);
}

bool can_multiply_pairs() {
  return panel_shape().lanes == 16 && __builtin_cpu_supports("avx512bf16") != 0;
}

#elif defined(__aarch64__)

bool has_byte_dot() { return byte_dot_is_allowed && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }

bool can_multiply_pairs() {
  return panel_shape().lanes > 1 && (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
}

#else

bool has_byte_dot() { return false; }
bool can_multiply_pairs() { return false; }

#endif

std::int64_t second_cache_bytes() {
  const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return bytes > 0 ? bytes : 1 << 20;  // The system may not know.
}

void allow_byte_dot(bool allowed) { byte_dot_is_allowed = allowed; }

}  // namespace tw::kernels
