#include "ipu/audit/profile.h"

#include <algorithm>
#include <map>

namespace tw::ipu::audit {
namespace {

using Charge = sim::Simulator::Charge;

class Recorder {
 public:
  explicit Recorder(const Package& package) : package_(package), arrivals_(package.target.tiles) {}

  void add(std::uint32_t step, int iteration, std::span<const Charge> charges) {
    const bool is_exchange = std::holds_alternative<ExchangeStep>(package_.steps[step].work);
    Profile::Run& run = profile_.runs.emplace_back(Profile::Run{step, iteration, is_exchange,
                                                                intern(charges, &Charge::work),
                                                                intern(charges, &Charge::row)});
    run.horizon = std::ranges::max(charges, {}, &Charge::row).row;
    for (std::size_t tile = 0; tile < charges.size(); ++tile) arrivals_[tile] += charges[tile].work;
    since_barrier_.emplace_back(charges.begin(), charges.end());
    if (is_exchange) join();
  }

  Profile finish(Timing timing) && {
    join();
    profile_.timing = std::move(timing);
    profile_.columns.resize(columns_.size());
    for (const auto& [column, number] : columns_) profile_.columns[number] = column;
    return std::move(profile_);
  }

 private:
  std::uint32_t intern(std::span<const Charge> charges, Cycles Charge::*part) {
    std::vector<Cycles> column(charges.size());
    std::ranges::transform(charges, column.begin(), part);
    return columns_.try_emplace(std::move(column), columns_.size()).first->second;
  }

  /// Only at a barrier is it known which tile the steps before it waited for.
  void join() {
    const auto last = std::ranges::max_element(arrivals_) - arrivals_.begin();
    auto run = profile_.runs.end() - std::ssize(since_barrier_);
    for (const std::vector<Charge>& charges : since_barrier_) {
      run->critical_tile = static_cast<Tile>(last);
      run->start = now_;
      run->path = charges[last].work;
      run->assumed = charges[last].assumed;
      now_ = run++->end();
    }
    since_barrier_.clear();
    std::ranges::fill(arrivals_, 0);
  }

  const Package& package_;
  Profile profile_;
  std::map<std::vector<Cycles>, std::uint32_t> columns_;
  std::vector<std::vector<Charge>> since_barrier_;
  std::vector<Cycles> arrivals_;
  Cycles now_ = 0;
};

}  // namespace

Profile record_profile(sim::Simulator& simulator) {
  Recorder recorder(simulator.package());
  Timing timing =
      simulator.time([&](std::uint32_t step, int iteration, std::span<const Charge> charges) {
        recorder.add(step, iteration, charges);
      });
  return std::move(recorder).finish(std::move(timing));
}

}  // namespace tw::ipu::audit
