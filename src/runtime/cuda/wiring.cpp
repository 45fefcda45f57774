#include <algorithm>
#include <functional>
#include <map>
#include <memory>

#include "runtime/cuda/frontiers.h"

namespace tw::cuda::detail {
namespace {

constexpr std::size_t kFewProducers = 8;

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

  void wire(std::uint32_t task, bool is_join, bool may_skip_gate) {
    const Tasks frontier = frontiers_.of(task);
    if (is_join) return;
    const std::uint32_t worker = worker_of_[task];
    std::shared_ptr<const Knowledge>& known = known_by_worker_[worker];
    const auto is_news = [&](std::uint32_t producer) {
      return worker_of_[producer] != worker && producer >= (*known)[worker_of_[producer]];
    };
    if (std::ranges::any_of(frontier, is_news)) {
      Tasks needed = without_implied(frontier);
      // Leaving out what the waiter knows spares it a signal to itself. But with many producers no
      // two waiters would then have the same gate.
      if (needed.size() <= kFewProducers) std::erase_if(needed, std::not_fn(is_news));
      const SharedGate& gate = gate_for(needed);
      wiring_.waits[task] = gate.wait;
      if (!may_skip_gate) {  // Or else its end shows nothing of its producers.
        Knowledge more = *known;
        learn(more, gate.shows);
        known = std::make_shared<const Knowledge>(std::move(more));
      }
    }
    known_by_task_[task] = known;
  }

  Wiring finish() && { return std::move(wiring_); }

 private:
  struct SharedGate {
    Wiring::Wait wait;
    Knowledge shows;
  };

  void learn_from(Knowledge& known, std::uint32_t producer) const {
    learn(known, *known_by_task_[producer]);
    known[worker_of_[producer]] = std::max(known[worker_of_[producer]], producer + 1);
  }

  const Tasks& without_implied(const Tasks& frontier) {
    if (frontier == last_frontier_) return last_needed_;
    last_frontier_ = frontier;
    last_needed_.clear();
    // A later task can imply an earlier one, but not the other way round.
    Knowledge shown(known_by_worker_.size());
    for (auto producer = frontier.rbegin(); producer != frontier.rend(); ++producer) {
      if (*producer < shown[worker_of_[*producer]]) continue;
      last_needed_.push_back(*producer);
      learn_from(shown, *producer);
    }
    return last_needed_;
  }

  const SharedGate& gate_for(const Tasks& producers) {
    const auto [entry, is_new] = gates_.try_emplace(producers);
    SharedGate& gate = entry->second;
    if (!is_new) return gate;
    gate = {{wiring_.gates++, static_cast<std::uint32_t>(producers.size())},
            Knowledge(known_by_worker_.size())};
    for (const std::uint32_t producer : producers) {
      wiring_.doorbells[producer].push_back(gate.wait.gate);
      learn_from(gate.shows, producer);
    }
    return gate;
  }

  Tasks worker_of_;
  Frontiers frontiers_;
  std::vector<std::shared_ptr<const Knowledge>> known_by_worker_;
  std::vector<std::shared_ptr<const Knowledge>> known_by_task_;  // When it starts.
  std::map<Tasks, SharedGate> gates_;
  Tasks last_frontier_;
  Tasks last_needed_;
  Wiring wiring_;
};

}  // namespace

Wiring wire_lists(const Recording& recording, std::span<const ListedTask> listed,
                  const std::vector<Tasks>& lists) {
  Wirer wirer(recording, lists);
  for (std::uint32_t task = 0; task < recording.tasks.size(); ++task)
    wirer.wire(task, recording.is_join(task), listed[task].may_skip_gate);
  return std::move(wirer).finish();
}

}  // namespace tw::cuda::detail
