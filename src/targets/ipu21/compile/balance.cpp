#include "targets/ipu21/compile/balance.h"

#include <algorithm>
#include <utility>

namespace tw::ipu {
namespace {

/// The first few blocks, on the first few chips.
struct Division {
  Cycles slowest_chip = 0;
  Cycles slowest_link = 0;
  /// Of the chips' cycles. Where another chip is the slowest anyway, it keeps the rest even.
  double squares = 0;
  std::vector<int> cuts = {};

  auto rank() const { return std::pair(slowest_chip, squares); }
};

/// By dynamic programming over the chips, with only the cuts whose link is quick enough.
std::optional<Division> divide(std::span<const BlockCost> blocks, int chips,
                               std::int64_t most_bytes, Cycles slowest_link) {
  std::vector<std::optional<Division>> ending_at(blocks.size() + 1);
  ending_at[0].emplace();
  for (int chip = 0; chip < chips; ++chip) {
    std::vector<std::optional<Division>> next(ending_at.size());
    for (int first = 0; first < std::ssize(blocks); ++first) {
      const std::optional<Division>& before = ending_at[first];
      const Cycles link = first == 0 ? 0 : blocks[first].link;
      if (!before || link > slowest_link) continue;
      Cycles cycles = 0;
      std::int64_t bytes = blocks[first].bytes - blocks[first].further_bytes;
      for (std::size_t end = first + 1; end <= blocks.size(); ++end) {
        cycles += blocks[end - 1].cycles;
        bytes += blocks[end - 1].further_bytes;
        if (bytes > most_bytes) break;
        Division longer{
            std::max(before->slowest_chip, cycles), std::max(before->slowest_link, link),
            before->squares + static_cast<double>(cycles) * static_cast<double>(cycles)};
        if (next[end] && next[end]->rank() <= longer.rank()) continue;
        longer.cuts = before->cuts;
        if (first > 0) longer.cuts.push_back(first);
        next[end] = std::move(longer);
      }
    }
    ending_at = std::move(next);
  }
  return ending_at.back();
}

}  // namespace

std::int64_t bytes_in(std::span<const BlockCost> blocks) {
  std::int64_t bytes = blocks[0].bytes;
  for (const BlockCost& block : blocks.subspan(1)) bytes += block.further_bytes;
  return bytes;
}

std::optional<std::vector<int>> balance(std::span<const BlockCost> blocks, int chips,
                                        std::int64_t most_bytes) {
  std::optional<Division> best;
  const auto interval = [](const Division& d) { return d.slowest_chip + d.slowest_link; };
  // Each round forbids the slowest link of the round before.
  for (Cycles limit = std::ranges::max(blocks, {}, &BlockCost::link).link; limit >= 0;) {
    std::optional<Division> found = divide(blocks, chips, most_bytes, limit);
    if (!found || (best && found->slowest_chip > interval(*best))) break;
    limit = found->slowest_link - 1;
    if (!best || interval(*found) <= interval(*best)) best = std::move(found);
  }
  return best ? std::optional(best->cuts) : std::nullopt;
}

}  // namespace tw::ipu
