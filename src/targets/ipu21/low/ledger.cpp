#include "targets/ipu21/low/ledger.h"

#include <algorithm>

namespace tw::ipu::low {

void Ledger::work(std::size_t op, const TileCycles& cycles, std::int64_t times) {
  if (cycles.empty()) return;
  since_barrier_.push_back({op, cycles, times});
  for (std::size_t tile = 0; tile < cycles.size(); ++tile) clocks_[tile] += cycles[tile] * times;
}

void Ledger::join(std::int64_t times) {
  if (since_barrier_.empty()) return;
  const auto last = std::ranges::max_element(clocks_) - clocks_.begin();
  for (const Entry& entry : since_barrier_)
    by_op_[entry.op] += entry.cycles[last] * entry.times * times;
  since_barrier_.clear();
  std::ranges::fill(clocks_, 0);
}

void Ledger::barrier(std::size_t op, Cycles cycles, std::int64_t times) {
  join(times);
  by_op_[op] += cycles * times;
}

std::vector<Cycles> Ledger::finish() && {
  join(1);
  return std::move(by_op_);
}

}  // namespace tw::ipu::low
