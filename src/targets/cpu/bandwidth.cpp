#include "targets/cpu/bandwidth.h"

#include <algorithm>
#include <atomic>

#include "support/stopwatch.h"
#include "targets/cpu/kernels/reading.h"

namespace tw::cpu {
namespace {

/// Of each stream. Short enough for the threads to finish together, as a step's tasks let them.
constexpr std::int64_t kPieceBytes = 1 << 18;

std::vector<Packed::Streams> cut_into_pieces(std::span<const Weights::Shared> weights) {
  std::vector<Packed::Streams> pieces;
  for (const Weights::Shared& weight : weights) {
    const Packed::Streams all = weight->whole();
    for (std::int64_t at = 0; at < all.length; at += kPieceBytes)
      pieces.push_back(
          {all.first + at, all.count, std::min(kPieceBytes, all.length - at), all.pitch});
  }
  return pieces;
}

}  // namespace

double reading_speed(std::span<const Weights::Shared> weights, Runtime& runtime) {
  double bytes = 0;
  for (const Weights::Shared& weight : weights) bytes += static_cast<double>(weight->bytes());
  const std::vector<Packed::Streams> pieces = cut_into_pieces(weights);
  std::atomic<std::size_t> next = 0;
  std::atomic<std::int32_t> sink = 0;
  const auto read_share = [&](Block /*share*/) {
    std::int32_t found = 0;
    for (std::size_t i = next++; i < pieces.size(); i = next++)
      found ^= kernels::read_streams(pieces[i].first, pieces[i].length, pieces[i].pitch);
    sink ^= found;
  };
  const Stopwatch watch;
  runtime.submit("read", read_share, blocks(runtime.workers()));
  runtime.wait();
  return bytes / watch.seconds();
}

}  // namespace tw::cpu
