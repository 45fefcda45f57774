#include "targets/cpu/bandwidth.h"

#include <atomic>
#include <chrono>

#include "targets/cpu/kernels/reading.h"

namespace tw::cpu {

double reading_speed(std::span<const Weights::Shared> weights, Runtime& runtime) {
  constexpr int kPasses = 12;
  double bytes = 0;
  for (const Weights::Shared& weight : weights) bytes += static_cast<double>(weight->bytes());
  std::atomic<std::int32_t> sink = 0;
  const auto read_share = [&](Block share) {
    std::int32_t found = 0;
    for (const Weights::Shared& weight : weights) {
      const Packed::Streams all = weight->whole();
      const std::int64_t each = all.length / share.count / 64 * 64;
      found ^= kernels::read_streams(all.first + share.index * each, all.count, each, all.pitch);
    }
    sink ^= found;
  };
  double best = 0;
  for (int pass = 0; pass < kPasses; ++pass) {
    const auto start = std::chrono::steady_clock::now();
    runtime.submit("read", read_share, blocks(runtime.workers()));
    runtime.wait();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, bytes / time.count());
  }
  return best;
}

}  // namespace tw::cpu
