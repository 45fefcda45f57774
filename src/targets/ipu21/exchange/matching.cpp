#include "targets/ipu21/exchange/matching.h"

#include <algorithm>

namespace tw::ipu::exchange {
namespace {

/// More find smaller gaps, and take longer.
constexpr std::size_t kMostCandidates = 256;

// The weights are tuned on reductions of many sizes. A cycle of gap at the listener scores 256.
constexpr std::int64_t kListenerGapWeight = 256;
constexpr std::int64_t kSenderGapWeight = 224;
/// Serving the largest batches first leaves many senders to choose from until the end.
constexpr std::int64_t kBatchWeight = 6;

/// What leaving a sender idle for so long counts as. It must not grow without limit, or a sender
/// that had fallen behind would never be chosen again.
Time wasted(Time idle) {
  constexpr Time kMostCounted = 16;
  constexpr Time kRoomForAnotherMessage = 80;
  constexpr Time kLeftOverByAnother = 3;
  return idle > kRoomForAnotherMessage ? kLeftOverByAnother : std::clamp(idle, 0, kMostCounted);
}

}  // namespace

std::int64_t Matching::score(const Batch& batch, Time slot) const {
  const Lane& lane = lanes_[index_of(batch.source)];
  return kListenerGapWeight * (slot + batch.flight - ready_) +
         kSenderGapWeight * wasted(slot - lane.end) - load_weight_ * lane.words -
         kBatchWeight * batch.words;
}

std::array<Choice, 3> Matching::shortlist(std::span<const Batch> batches) const {
  std::array<Choice, 3> best;
  for (std::size_t i = batches.size() - std::min(batches.size(), kMostCandidates);
       i < batches.size(); ++i) {
    const Time slot = std::max(ready_ - batches[i].flight, lanes_[index_of(batches[i].source)].end);
    Choice found{i, slot, score(batches[i], slot)};
    if (found.score >= best.back().score) continue;
    for (Choice& other : best) {
      if (found.score < other.score) std::swap(found, other);
    }
  }
  return best;
}

}  // namespace tw::ipu::exchange
