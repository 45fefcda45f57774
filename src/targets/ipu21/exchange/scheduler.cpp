// No one greedy rule suits all traffic, so several are tried and the shortest timetable is kept.

#include "targets/ipu21/exchange/scheduler.h"

#include <algorithm>
#include <array>
#include <optional>

#include "support/error.h"
#include "targets/ipu21/exchange/list_scheduler.h"
#include "targets/ipu21/exchange/relocation.h"

namespace tw::ipu::exchange {
namespace {

/// About the longest that a word takes from its send to the end of the row that receives it.
constexpr std::int64_t kFlight = 110;

/// Varies first what matters most. Later attempts repeat the rules with other starting points.
Strategy strategy_for(std::optional<bool> pair, int attempt, Strategy strategy) {
  const auto next_choice = [&](int choices) {
    const int choice = attempt % choices;
    attempt /= choices;
    return choice;
  };
  strategy.pair = pair ? *pair : next_choice(2) == 0;
  using enum Strategy::Order;
  constexpr std::array kFirstOrders{kChannels, kByAddress, kOpenChannels, kLongestFirst,
                                    kShortestFirst};
  if (attempt < std::ssize(kFirstOrders) && !strategy.mixes) {
    strategy.order = kFirstOrders[attempt];
    strategy.load_weight = attempt == 0 ? 3 : 1;
    return strategy;
  }
  strategy.order = next_choice(2) == 0 ? kChannels : kOpenChannels;
  strategy.load_weight = std::array{1, 2, 4, 0}[attempt % 4];
  strategy.matches = next_choice(5) < 3;
  strategy.seed = attempt + 1;
  return strategy;
}

/// Whether to use paired mode, or nothing to try both ways. With few attempts to spend, it is
/// used where it shortens the busiest lane.
std::optional<bool> settled_pairing(const Workload& workload, std::int64_t attempts) {
  constexpr std::int64_t kFewAttempts = 4;
  if (!workload.any_pairable) return false;
  if (attempts >= kFewAttempts) return {};
  return workload.busiest_lane - workload.busiest_paired_lane > workload.busiest_lane / 100;
}

}  // namespace

Time Timetable::horizon() const {
  Time longest = 0;
  for (const TileSchedule& tile : tiles) longest = std::max(longest, tile.end());
  return longest;
}

Timetable make_timetable(const Traffic& traffic, int tiles, const Strategy& rules,
                         std::int64_t effort, std::int64_t most_attempts) {
  const Workload workload = make_workload(traffic, tiles);
  const std::int64_t affordable = effort / (std::ssize(workload.messages.destinations) + tiles);
  // A caller that allows more attempts than a model's phase gets has time to try both ways.
  const bool thorough = most_attempts > Options().most_attempts;
  const std::optional<bool> pair = settled_pairing(workload, thorough ? most_attempts : affordable);
  const std::int64_t attempts = std::clamp<std::int64_t>(affordable, pair ? 1 : 2, most_attempts);
  Timetable best;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    Timetable found = in_context(
        [&] { return fmt::format("phase {}", traffic.phase); },
        [&] { return Timetable{list_schedule(workload, strategy_for(pair, attempt, rules))}; });
    if (attempt == 0 || found.horizon() < best.horizon()) best = std::move(found);
    // Nothing is left to gain once the busiest lane and one flight account for the horizon.
    if (!workload.any_pairable &&
        best.horizon() <= workload.busiest_lane + workload.busiest_lane / 200 + kFlight)
      break;
  }
  return best;
}

}  // namespace tw::ipu::exchange
