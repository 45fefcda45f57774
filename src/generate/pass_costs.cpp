#include "generate/pass_costs.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tw::generate {
namespace {

/// Assumed: the least share of a pass that one more row adds. It is low, so that more get tried.
constexpr double kLeastRowShare = 0.02;
/// One pass moves an estimate as if it were off by no more than this factor.
constexpr double kLargestSurprise = 1.5;
constexpr double kLevelRate = 0.4;
constexpr int kPassesInRatio = 12;

}  // namespace

/// Between measured numbers of rows, and past them, it follows a straight line.
double PassCosts::ratio(std::int64_t rows) const {
  if (ratios_.empty()) return 1;
  const auto slope_between = [](const auto& a, const auto& b) {
    return (b.second.ratio - a.second.ratio) /
           std::max(static_cast<double>(b.first - a.first), 1.0);
  };
  const auto above = ratios_.lower_bound(rows);
  if (above == ratios_.begin())
    return above->second.ratio / (1 + kLeastRowShare * static_cast<double>(above->first - rows));
  const auto& below = *std::prev(above);
  const double slope = above != ratios_.end()
                           ? slope_between(below, *above)
                           : std::max(slope_between(*ratios_.begin(), below), kLeastRowShare);
  return below.second.ratio + slope * static_cast<double>(rows - below.first);
}

void PassCosts::note(std::int64_t rows, double seconds) {
  if (ratios_.empty()) level_ = seconds;
  Measured& own = ratios_.try_emplace(rows, Measured{ratio(rows)}).first->second;
  const auto surprise = [&] {
    return std::clamp(seconds / (level_ * own.ratio), 1 / kLargestSurprise, kLargestSurprise);
  };
  if (rows != std::exchange(last_rows_, rows)) {
    own.count = std::min(own.count + 1, kPassesInRatio);
    own.ratio *= std::pow(surprise(), 1.0 / (own.count + 1));
  }
  level_ *= std::pow(surprise(), kLevelRate);
}

}  // namespace tw::generate
