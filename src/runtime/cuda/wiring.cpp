#include <algorithm>
#include <map>
#include <memory>

#include "runtime/cuda/frontiers.h"

namespace tw::cuda::detail {
namespace {

/// For each worker, a task before which all of its list is known to have ended.
using Knowledge = std::vector<std::uint32_t>;

void learn(Knowledge& known, const Knowledge& more) {
  std::ranges::transform(known, more, known.begin(), [](auto a, auto b) { return std::max(a, b); });
}

class Wirer {
 public:
  Wirer(const Recording& recording, const std::vector<Tasks>& lists)
      : worker_of_(recording.tasks.size()),
        frontiers_(recording, worker_of_, lists.size()),
        known_by_worker_(lists.size(), std::make_shared<const Knowledge>(lists.size())),
        known_by_task_(recording.tasks.size()) {
    for (std::uint32_t worker = 0; worker < lists.size(); ++worker) {
      for (const std::uint32_t task : lists[worker]) worker_of_[task] = worker;
    }
    wiring_.waits.resize(recording.tasks.size());
    wiring_.doorbells.resize(recording.tasks.size());
  }

  void wire(std::uint32_t task, bool is_join) {
    const Tasks frontier = frontiers_.of(task);
    if (is_join) return;
    const std::uint32_t worker = worker_of_[task];
    std::shared_ptr<const Knowledge>& known = known_by_worker_[worker];
    const auto is_news = [&](std::uint32_t producer) {
      return worker_of_[producer] != worker && producer >= (*known)[worker_of_[producer]];
    };
    if (std::ranges::any_of(frontier, is_news)) {
      const SharedGate& gate = gate_for(frontier);
      wiring_.waits[task] = gate.wait;
      Knowledge more = *known;
      learn(more, gate.shows);
      known = std::make_shared<const Knowledge>(std::move(more));
    }
    known_by_task_[task] = known;
  }

  Wiring finish() && { return std::move(wiring_); }

 private:
  struct SharedGate {
    Wiring::Wait wait;
    Knowledge shows;
  };

  /// What the waiter already knows is not left out, or no two waiters would have the same gate.
  const SharedGate& gate_for(const Tasks& frontier) {
    if (frontier == last_frontier_) return *last_gate_;
    // A later task can imply an earlier one, but not the other way round.
    Knowledge shows(known_by_worker_.size());
    Tasks needed;
    for (auto producer = frontier.rbegin(); producer != frontier.rend(); ++producer) {
      if (*producer < shows[worker_of_[*producer]]) continue;
      needed.push_back(*producer);
      learn(shows, *known_by_task_[*producer]);
      shows[worker_of_[*producer]] = *producer + 1;
    }
    const auto [entry, is_new] = gates_.try_emplace(needed);
    if (is_new) {
      for (const std::uint32_t producer : needed)
        wiring_.doorbells[producer].push_back(wiring_.gates);
      entry->second = {{wiring_.gates++, static_cast<std::uint32_t>(needed.size())},
                       std::move(shows)};
    }
    last_frontier_ = frontier;
    last_gate_ = &entry->second;
    return *last_gate_;
  }

  Tasks worker_of_;
  Frontiers frontiers_;
  std::vector<std::shared_ptr<const Knowledge>> known_by_worker_;
  std::vector<std::shared_ptr<const Knowledge>> known_by_task_;  // When it starts.
  std::map<Tasks, SharedGate> gates_;
  Tasks last_frontier_;
  const SharedGate* last_gate_ = nullptr;
  Wiring wiring_;
};

}  // namespace

Wiring wire_lists(const Recording& recording, const std::vector<Tasks>& lists) {
  Wirer wirer(recording, lists);
  for (std::uint32_t task = 0; task < recording.tasks.size(); ++task)
    wirer.wire(task, recording.is_join(task));
  return std::move(wirer).finish();
}

}  // namespace tw::cuda::detail
