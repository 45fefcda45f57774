#include "runtime/cuda/stall.h"

#include <algorithm>

namespace tw::cuda::detail {
namespace {

constexpr std::size_t kMostListed = 4;

std::string label(const Recording& recording, std::uint32_t task) {
  return "task " + std::to_string(static_cast<std::uint64_t>(recording.id_of(task))) + " '" +
         recording.name_of(task) + "'";
}

/// For each task, the earliest held task that it is or depends on. That one waits for no other
/// held task, so it is what holds the rest up.
std::vector<std::optional<std::uint32_t>> find_causes(const Stall& stall,
                                                      const Recording& recording) {
  std::vector<std::optional<std::uint32_t>> causes(recording.tasks.size());
  for (const auto& task : stall.held) {
    if (task) causes[*task] = task;
  }
  for (std::uint32_t task = 0; task < causes.size(); ++task) {
    for (const std::uint32_t producer : recording.tasks[task].producers) {
      const auto& cause = causes[producer];
      if (cause && (!causes[task] || cause < causes[task])) causes[task] = cause;
    }
  }
  return causes;
}

std::string list(const Recording& recording, const std::vector<std::uint32_t>& tasks) {
  std::string text;
  for (std::size_t i = 0; i < std::min(tasks.size(), kMostListed); ++i) {
    text += (i == 0 ? "" : ", ") + label(recording, tasks[i]);
  }
  if (tasks.size() > kMostListed)
    text += " and " + std::to_string(tasks.size() - kMostListed) + " more";
  return text;
}

}  // namespace

std::string describe(const Stall& stall, const Recording& recording) {
  const std::string limit = std::to_string(stall.timeout.count()) + " ms";
  const auto causes = find_causes(stall, recording);
  const std::optional<std::uint32_t> waiting =
      stall.waiter ? stall.held[*stall.waiter] : std::nullopt;

  std::string text;
  if (waiting) {
    const std::vector<std::uint32_t>& producers = recording.tasks[*waiting].producers;
    std::vector<std::uint32_t> unfinished;
    for (const std::uint32_t producer : producers) {
      if (causes[producer]) unfinished.push_back(producer);
    }
    text = label(recording, *waiting) + " waited over " + limit + " for ";
    // A late producer may have finished while the workers were being looked at.
    text +=
        unfinished.empty() ? "one of " + list(recording, producers) : list(recording, unfinished);
  } else {
    text = stall.waiter ? "a worker waited over " + limit + " for " + stall.idle_wait
                        : "no task started for " + limit;
  }

  std::vector<std::uint32_t> running;
  for (const auto& task : stall.held) {
    if (!task || task == waiting || causes[*task] != task) continue;
    if (!waiting || causes[*waiting] == task) running.push_back(*task);
  }
  std::sort(running.begin(), running.end());
  if (!running.empty()) text += "; still running: " + list(recording, running);
  return text + kTimeoutAdvice;
}

}  // namespace tw::cuda::detail
