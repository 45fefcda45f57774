#include "runtime/cuda/recording.h"

#include <tilewright/cuda/detail/launch.h>
#include <tilewright/runtime_error.h>

#include <algorithm>

namespace tw::cuda::detail {

Recorder::Recorder(std::uint64_t first_id, std::uint32_t argument_bytes) {
  recording_.first_id = first_id;
  recording_.argument_bytes = argument_bytes;
  tracker_.retire_before(TaskId{first_id});
}

TaskId Recorder::add(std::string_view name, std::uint32_t kernel,
                     std::span<const std::byte> arguments, std::span<const Access> accesses,
                     std::span<const TaskId> after) {
  if (recording_.tasks.size() >= kMostTasks) {
    throw RuntimeError("a graph holds " + std::to_string(kMostTasks) +
                       " tasks at most: record the rest as another graph");
  }
  const TaskId id{next_id()};
  for (const TaskId producer : after) {
    if (producer < id) continue;
    throw RuntimeError("task '" + std::string(name) + "' is to run after task " +
                       std::to_string(static_cast<std::uint64_t>(producer)) +
                       ", which has not been submitted");
  }
  append(name, kernel, arguments, tracker_.add(id, accesses, after));
  if (tracker_.wants_joins()) {
    tracker_.add_joins(
        [this](std::span<const TaskId> joined) { return append("join", kNoKernel, {}, joined); });
  }
  return id;
}

TaskId Recorder::append(std::string_view name, std::uint32_t kernel,
                        std::span<const std::byte> arguments, std::span<const TaskId> producers) {
  const auto [known, is_new] = name_indices_.try_emplace(std::string(name), name_indices_.size());
  if (is_new) recording_.names.emplace_back(name);

  RecordedTask task{.name = known->second, .kernel = kernel, .producers = {}};
  task.producers.reserve(producers.size());
  for (const TaskId producer : producers) {
    task.producers.push_back(static_cast<std::uint64_t>(producer) - recording_.first_id);
  }
  std::sort(task.producers.begin(), task.producers.end());

  const TaskId id{next_id()};
  recording_.tasks.push_back(std::move(task));
  recording_.arguments.insert(recording_.arguments.end(), arguments.begin(), arguments.end());
  recording_.arguments.resize(recording_.tasks.size() * recording_.argument_bytes);
  return id;
}

}  // namespace tw::cuda::detail
