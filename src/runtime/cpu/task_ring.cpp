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
      edges_(kEdgesPerSlot * tasks_.size() + slots),
      words_(std::max(kWordsPerSlot * tasks_.size(), detail::kMostWords) + detail::kMostWords),
      table_{tasks_.data(), edges_.data(), static_cast<std::uint32_t>(tasks_.size() - 1)},
      slots_(slots),
      word_space_{words_.size() - detail::kMostWords},
      edge_space_{edges_.size() - slots},
      heads_after_(tasks_.size()) {
  for (std::size_t slot = 0; slot < tasks_.size(); ++slot) {
    tasks_[slot].status = Status::fresh(slot - tasks_.size()).bits;
    tasks_[slot].table = &table_;
  }
}

void TaskRing::prefetch(Claim claim) const {
  for (std::size_t i = 0; i < claim.count; ++i) prefetch_for_write(&task(claim.first + i));
  for (std::size_t i = 0; i < claim.count; ++i) {
    __builtin_prefetch(task(claim.first + i).args);
    prefetch_for_write(&edges_[task(claim.first + i).first_edge]);
  }
  for (std::size_t i = 0; i < claim.count; ++i) {
    for (const Edge& edge : table_.edges_into(task(claim.first + i)))
      __builtin_prefetch(&task(edge.producer));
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
