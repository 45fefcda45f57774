#pragma once

#include <tilewright/access.h>
#include <tilewright/cuda/detail/launch.h>

#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/core/dependency_tracker.h"

namespace tw::cuda::detail {

struct RecordedTask {
  std::uint32_t name;  // Into Recording::names.
  std::uint32_t kernel;
  std::vector<std::uint32_t> producers;  // Earlier tasks, ascending.
};

/// Tasks in submission order. Task `i` has the id `first_id + i`.
struct Recording {
  std::uint64_t first_id = 0;
  std::uint32_t argument_bytes = 0;  // For each task.
  std::vector<RecordedTask> tasks;
  std::vector<std::byte> arguments;
  std::vector<std::string> names;

  TaskId id_of(std::uint32_t task) const { return TaskId{first_id + task}; }
  bool is_join(std::uint32_t task) const { return tasks[task].kernel == kNoKernel; }
  const std::string& name_of(std::uint32_t task) const { return names[tasks[task].name]; }
};

/// Builds a Recording, and infers its dependencies.
class Recorder {
 public:
  static constexpr std::size_t kMostTasks = std::size_t{1} << 24;

  /// Tasks before `first_id` belong to other graphs, which the stream keeps in order.
  Recorder(std::uint64_t first_id, std::uint32_t argument_bytes);

  /// Throws RuntimeError, and adds nothing, for a task that cannot be recorded.
  TaskId add(std::string_view name, std::uint32_t kernel, std::span<const std::byte> arguments,
             std::span<const Access> accesses, std::span<const TaskId> after = {});

  std::uint64_t next_id() const { return recording_.first_id + recording_.tasks.size(); }
  Recording finish() && { return std::move(recording_); }

 private:
  TaskId append(std::string_view name, std::uint32_t kernel, std::span<const std::byte> arguments,
                std::span<const TaskId> producers);

  Recording recording_;
  runtime::DependencyTracker tracker_;
  std::unordered_map<std::string, std::uint32_t> name_indices_;
};

}  // namespace tw::cuda::detail
