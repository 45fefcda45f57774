#include "runtime/cuda/strands.h"

#include <algorithm>
#include <list>
#include <optional>
#include <utility>

namespace tw::cuda::detail {
namespace {

/// A piece of a strand that is never cut: only its first task has producers outside it.
struct Chain {
  std::vector<std::uint32_t> tasks;
  std::uint32_t depth;  // Tasks on the longest path to its first.
};

/// Sorted by depth, which is a topological order that puts ready work first.
std::vector<Chain> find_chains(const Recording& recording) {
  std::vector<Chain> chains;
  std::vector<std::uint32_t> chain_of(recording.tasks.size());
  std::vector<std::uint32_t> depth(recording.tasks.size());
  for (std::uint32_t task = 0; task < recording.tasks.size(); ++task) {
    const std::vector<std::uint32_t>& producers = recording.tasks[task].producers;
    bool extends =
        !producers.empty() && chains[chain_of[producers.back()]].tasks.back() == producers.back();
    for (const std::uint32_t producer : producers) {
      depth[task] = std::max(depth[task], depth[producer] + 1);
      extends = extends && chain_of[producer] == chain_of[producers.back()];
    }
    chain_of[task] = extends ? chain_of[producers.back()] : chains.size();
    if (!extends) chains.push_back({{}, depth[task]});
    chains[chain_of[task]].tasks.push_back(task);
  }
  std::stable_sort(chains.begin(), chains.end(),
                   [](const Chain& a, const Chain& b) { return a.depth < b.depth; });
  return chains;
}

/// Strings chains together. A strand is open while its last task has a consumer still to place.
class Stringer {
 public:
  Stringer(const Recording& recording, std::uint32_t workers)
      : recording_(recording),
        workers_(workers),
        unplaced_consumers_(recording.tasks.size()),
        open_at_(recording.tasks.size(), open_.end()) {
    for (const RecordedTask& task : recording.tasks) {
      for (const std::uint32_t producer : task.producers) ++unplaced_consumers_[producer];
    }
  }

  void place(const Chain& chain) {
    const std::uint32_t strand = take_strand(chain.tasks.front());
    for (const std::uint32_t task : chain.tasks) {
      strands_[strand].push_back(task);
      for (const std::uint32_t producer : recording_.tasks[task].producers) {
        if (--unplaced_consumers_[producer] == 0) close(producer);
      }
    }
    const std::uint32_t last = chain.tasks.back();
    if (unplaced_consumers_[last] == 0) return;
    const auto end_depth = static_cast<std::uint32_t>(chain.depth + chain.tasks.size());
    open_at_[last] = open_.insert(open_.end(), {strand, last, end_depth});
  }

  std::vector<Strand> finish() && { return std::move(strands_); }

 private:
  struct OpenStrand {
    std::uint32_t strand;
    std::uint32_t last;
    std::uint32_t end_depth;
  };

  /// Follows the producer that should finish last, or of equals the first submitted: in a stencil
  /// that leaves each of the next tasks a producer of its own.
  std::uint32_t take_strand(std::uint32_t task) {
    std::optional<OpenStrand> best;
    for (const std::uint32_t producer : recording_.tasks[task].producers) {
      const auto open = open_at_[producer];
      if (open != open_.end() && (!best || open->end_depth > best->end_depth)) best = *open;
    }
    if (best) {
      close(best->last);
      return best->strand;
    }
    if (open_.size() >= workers_) close(open_.front().last);
    strands_.emplace_back();
    return strands_.size() - 1;
  }

  void close(std::uint32_t last) {
    if (open_at_[last] != open_.end()) open_.erase(std::exchange(open_at_[last], open_.end()));
  }

  const Recording& recording_;
  std::uint32_t workers_;
  std::vector<Strand> strands_;
  std::vector<std::uint32_t> unplaced_consumers_;
  std::list<OpenStrand> open_;                            // The longest untouched first.
  std::vector<std::list<OpenStrand>::iterator> open_at_;  // By last task.
};

}  // namespace

std::vector<Strand> cut_into_strands(const Recording& recording, std::uint32_t workers) {
  Stringer stringer(recording, workers);
  for (const Chain& chain : find_chains(recording)) stringer.place(chain);
  return std::move(stringer).finish();
}

}  // namespace tw::cuda::detail
