#include "runtime/cpu/temporary_ring.h"

#include <tilewright/runtime_error.h>

#include <algorithm>
#include <limits>
#include <string>
#include <utility>

namespace tw::runtime {

std::byte* TemporaryRing::allocate(std::size_t count, std::size_t element_bytes,
                                   const std::shared_ptr<Lease>& lease, const Reclaim& reclaim) {
  if (count == 0) return nullptr;
  if (count > capacity_ / element_bytes) {
    throw RuntimeError("a temporary of " + std::to_string(count) + " elements of " +
                       std::to_string(element_bytes) +
                       " bytes can never fit: RuntimeOptions::temporary_bytes is " +
                       std::to_string(capacity_));
  }
  if (!memory_ && capacity_ <= std::numeric_limits<std::ptrdiff_t>::max()) {
    memory_.reset(static_cast<std::byte*>(operator new (capacity_, std::align_val_t{kAlignment},
                                                        std::nothrow)));
  }
  if (!memory_) {
    throw RuntimeError(
        "out of memory for the ring of temporaries: RuntimeOptions::temporary_bytes is " +
        std::to_string(capacity_));
  }

  const std::size_t bytes = count * element_bytes;
  for (bool wrapped = false;;) {
    if (ahead_.empty()) cursor_ = 0;
    const bool blocked = !ahead_.empty() && ahead_.front().begin >= cursor_;
    if ((blocked ? ahead_.front().begin : capacity_) - cursor_ >= bytes) break;
    if (!blocked) {
      if (std::exchange(wrapped, true)) refuse_when_full(bytes);
      cursor_ = 0;
      continue;
    }
    if (ahead_.front().lease->open) {
      cursor_ = ahead_.front().end;
      ahead_.push_back(ahead_.front());
    } else {
      reclaim(ahead_.front().lease->tasks_end);
    }
    ahead_.pop_front();
  }
  const std::size_t begin = cursor_;
  cursor_ = std::min(capacity_, (begin + bytes + kAlignment - 1) / kAlignment * kAlignment);
  ahead_.push_back({begin, cursor_, lease});
  return memory_.get() + begin;
}

void TemporaryRing::release_before(std::uint64_t task) {
  while (!ahead_.empty() && !ahead_.front().lease->open &&
         ahead_.front().lease->tasks_end <= task) {
    ahead_.pop_front();
  }
}

void TemporaryRing::refuse_when_full(std::size_t bytes) const {
  std::size_t held = 0;
  for (const Allocation& allocation : ahead_) held += allocation.end - allocation.begin;
  throw RuntimeError("no room for a temporary of " + std::to_string(bytes) +
                     " bytes, and none will come: open scopes hold " + std::to_string(held) +
                     " bytes, and RuntimeOptions::temporary_bytes is " + std::to_string(capacity_) +
                     "; raise it, or close scopes sooner");
}

}  // namespace tw::runtime
