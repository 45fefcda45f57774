#include <algorithm>
#include <set>

#include "runtime/cuda/frontiers.h"

namespace tw::cuda::detail {
namespace {

/// Nanoseconds from the start of a round.
using Time = std::int64_t;

// Assumed, after the figures for strands in docs/figures.md. They only steer the dealing.
constexpr Time kEdgeBetweenWorkers = 800;
constexpr Time kSmallTask = 200;
constexpr Time kStagedBytesPerNs = 20;  // One multiprocessor's share of the memory's bandwidth.

/// A task with no more sources than this stays with one of them if that costs no time, which saves
/// a signal. Any other goes to the worker that has been idle longest, and has had time to load.
constexpr std::size_t kFewSources = 4;

Time cost_of(const ListedTask& task) {
  if (task.cost_ns > 0) return task.cost_ns;
  Time bytes = 0;
  for (const StagedLoad& load : task.loads) bytes += Time{load.rows} * load.row_bytes;
  return kSmallTask + bytes / kStagedBytesPerNs;
}

class Dealer {
 public:
  Dealer(const Recording& recording, std::uint32_t workers)
      : recording_(recording),
        lists_(workers),
        worker_of_(recording.tasks.size()),
        end_of_(recording.tasks.size()),
        frontiers_(recording, worker_of_, workers) {
    for (std::uint32_t worker = 0; worker < workers; ++worker) by_free_time_.emplace(0, worker);
  }

  void deal(std::uint32_t task, Time cost) {
    const Tasks sources = frontiers_.of(task);
    if (recording_.is_join(task)) return;
    const auto [start, worker] = choose(sources);
    by_free_time_.erase({free_time(worker), worker});
    lists_[worker].push_back(task);
    worker_of_[task] = worker;
    end_of_[task] = start + cost;
    by_free_time_.emplace(end_of_[task], worker);
  }

  std::vector<Tasks> finish() && {
    std::erase_if(lists_, [](const Tasks& list) { return list.empty(); });
    return std::move(lists_);
  }

 private:
  using Slot = std::pair<Time, std::uint32_t>;  // When, and on which worker.

  Time free_time(std::uint32_t worker) const {
    return lists_[worker].empty() ? 0 : end_of_[lists_[worker].back()];
  }

  /// Each of `sources` is on a worker of its own.
  Slot choose(const Tasks& sources) const {
    Slot last_heard{0, kNoTask};
    Time rest_heard = 0;
    for (const std::uint32_t source : sources) {
      const Time heard = end_of_[source] + kEdgeBetweenWorkers;
      rest_heard = std::max(rest_heard, std::min(heard, last_heard.first));
      if (heard > last_heard.first) last_heard = {heard, worker_of_[source]};
    }
    const auto slot_on = [&](std::uint32_t worker) -> Slot {
      const Time ready = worker == last_heard.second ? rest_heard : last_heard.first;
      return {std::max(free_time(worker), ready), worker};
    };

    Slot best = slot_on(by_free_time_.begin()->second);
    bool wins_ties = sources.size() <= kFewSources;
    for (const std::uint32_t source : sources) {
      const Slot slot = slot_on(worker_of_[source]);
      if (slot.first < best.first || (wins_ties && slot.first == best.first)) {
        best = slot;
        wins_ties = false;
      }
    }
    return best;
  }

  const Recording& recording_;
  std::vector<Tasks> lists_;
  Tasks worker_of_;
  std::vector<Time> end_of_;
  std::set<Slot> by_free_time_;
  Frontiers frontiers_;
};

}  // namespace

std::vector<Tasks> deal_into_lists(const Recording& recording, std::span<const ListedTask> listed,
                                   std::uint32_t workers) {
  Dealer dealer(recording, workers);
  for (std::uint32_t task = 0; task < listed.size(); ++task)
    dealer.deal(task, cost_of(listed[task]));
  return std::move(dealer).finish();
}

}  // namespace tw::cuda::detail
