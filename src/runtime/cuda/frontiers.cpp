#include "runtime/cuda/frontiers.h"

#include <algorithm>
#include <utility>

namespace tw::cuda::detail {

Tasks Frontiers::of(std::uint32_t task) {
  Tasks frontier;  // At first the workers.
  const auto note = [&](std::uint32_t producer) {
    std::uint32_t& last = last_[worker_of_[producer]];
    if (last == kNoTask) frontier.push_back(worker_of_[producer]);
    if (last == kNoTask || last < producer) last = producer;
  };
  for (const std::uint32_t producer : recording_.tasks[task].producers) {
    if (recording_.is_join(producer)) {
      std::ranges::for_each(joins_.at(producer), note);
    } else {
      note(producer);
    }
  }
  for (std::uint32_t& entry : frontier) entry = std::exchange(last_[entry], kNoTask);
  std::ranges::sort(frontier);
  if (recording_.is_join(task)) joins_[task] = frontier;
  return frontier;
}

}  // namespace tw::cuda::detail
