#include "targets/ipu21/audit/profile.h"

#include <algorithm>
#include <map>

namespace tw::ipu::audit {
namespace {

using Charge = sim::Simulator::Charge;

class Recorder {
 public:
  explicit Recorder(const Chip& chip) : chip_(chip), arrivals_(chip.target.tiles) {}

  void add(std::uint32_t step, int iteration, std::span<const Charge> charges) {
    const bool is_exchange = std::holds_alternative<ExchangeStep>(chip_.steps[step].work);
    Profile::Run& run = profile_.runs.emplace_back(Profile::Run{step, iteration, is_exchange,
                                                                intern(charges, &Charge::work),
                                                                intern(charges, &Charge::row)});
    if (is_exchange) run.barrier = chip_.target.machine.barrier_cycles;
    run.horizon = std::ranges::max(charges, {}, &Charge::row).row;
    for (std::size_t tile = 0; tile < charges.size(); ++tile) arrivals_[tile] += charges[tile].work;
    assumed_since_barrier_.push_back(intern(charges, &Charge::assumed));
    if (is_exchange) join();
  }

  Profile finish() && {
    join();
    return std::move(profile_);
  }

 private:
  std::uint32_t intern(std::span<const Charge> charges, Cycles Charge::*part) {
    std::vector<Cycles> column(charges.size());
    std::ranges::transform(charges, column.begin(), part);
    const auto [entry, fresh] = numbers_.try_emplace(column, numbers_.size());
    if (fresh) profile_.columns.push_back(std::move(column));
    return entry->second;
  }

  /// Only at a barrier is it known which tile the steps before it waited for.
  void join() {
    const auto last = std::ranges::max_element(arrivals_) - arrivals_.begin();
    auto run = profile_.runs.end() - std::ssize(assumed_since_barrier_);
    for (const std::uint32_t assumed : assumed_since_barrier_) {
      run->critical_tile = static_cast<Tile>(last);
      run->start = now_;
      run->path = profile_.columns[run->work][last];
      run->assumed = profile_.columns[assumed][last];
      now_ = run++->end();
    }
    assumed_since_barrier_.clear();
    std::ranges::fill(arrivals_, 0);
  }

  const Chip& chip_;
  Profile profile_;
  std::map<std::vector<Cycles>, std::uint32_t> numbers_;  // Of the columns.
  std::vector<std::uint32_t> assumed_since_barrier_;      // A column for each run.
  std::vector<Cycles> arrivals_;
  Cycles now_ = 0;
};

}  // namespace

PipelineProfile record_profile(
    const Package& package,
    const std::function<PipelineTiming(const sim::Line::Meters&)>& execute) {
  std::vector<Recorder> recorders(package.chips.begin(), package.chips.end());
  PipelineProfile profile{
      execute([&](std::size_t chip) { return std::bind_front(&Recorder::add, &recorders[chip]); }),
      {}};
  for (Recorder& recorder : recorders) profile.chips.push_back(std::move(recorder).finish());
  return profile;
}

}  // namespace tw::ipu::audit
