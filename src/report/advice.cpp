#include "report/advice.h"

#include <fmt/format.h>

#include <algorithm>

namespace tw::report {

Json ranked(std::vector<Advice> advice) {
  constexpr double kSmallestStake = 0.01;
  std::ranges::stable_sort(advice, std::greater(), &Advice::stake);
  Json list = Json::array();
  for (const Advice& item : advice) {
    if (item.stake > 0 && item.stake < kSmallestStake) continue;
    list.push_back({{"id", item.id},
                    {"stake", item.stake},
                    {"headline", item.headline},
                    {"reason", item.reason},
                    {"command", item.command},
                    {"op", item.op}});
  }
  return list;
}

double share_of(double part, double whole) { return whole > 0 ? part / whole : 0; }

std::string percent(double share) {
  return fmt::format("{:.{}f}%", 100 * share, share > 0 && share < 0.0995 ? 1 : 0);
}

}  // namespace tw::report
