#include "runtime/cpu/task_ring.h"

#include <algorithm>
#include <bit>

namespace tw::runtime {
namespace {

// On average. Tasks that need more fill the ring with fewer of them.
constexpr std::size_t kEdgesPerSlot = 4;
constexpr std::size_t kWordsPerSlot = 8;

}  // namespace

TaskRing::TaskRing(std::size_t slots)
    : tasks_(std::bit_ceil(slots)),
      edges_(kEdgesPerSlot * tasks_.size()),
      words_(std::max(kWordsPerSlot * tasks_.size(), 2 * detail::kMostWords)),
      table_{tasks_.data(), edges_.data(), static_cast<std::uint32_t>(tasks_.size() - 1)},
      slots_(slots),
      word_space_{words_.size()},
      edge_space_{edges_.size()},
      heads_after_(tasks_.size()) {
  for (std::size_t slot = 0; slot < tasks_.size(); ++slot) {
    tasks_[slot].status = Status::fresh(slot - tasks_.size()).bits;
    tasks_[slot].table = &table_;
  }
}

void TaskRing::retire_before(std::uint64_t number) {
  if (number <= oldest_) return;
  const Heads& heads = heads_after_[(number - 1) & table_.mask];
  word_space_.tail = heads.words;
  edge_space_.tail = heads.edges;
  oldest_ = number;
}

}  // namespace tw::runtime
