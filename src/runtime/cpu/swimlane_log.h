#pragma once

#include <tilewright/swimlane.h>

#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/cpu/payload.h"

namespace tw::runtime {

/// Collects a swimlane. Each thread appends to a list of its own, and `take` merges them.
class SwimlaneLog {
 public:
  explicit SwimlaneLog(int cores) : lanes_(cores) {}

  /// The id that the next task noted will have.
  std::uint64_t next_id() const { return first_id_ + tasks_.size(); }

  /// By the orchestrator, for each task in order. `shift` takes a producer's number to its id.
  void note_task(std::string_view name, std::span<const TaskId> producers, std::uint64_t shift);
  /// The last `count` tasks noted are submitted now.
  void mark_submitted(std::size_t count);

  /// By the dispatcher of `core`, just before it releases the task's consumers.
  void note_block(int core, const Assignment& assignment, const Report& report);

  /// Only while no task is in flight.
  Swimlane take();

 private:
  struct NotedTask {
    std::string name;
    std::vector<TaskId> producers;
    Nanoseconds submitted;
  };
  struct NotedBlock {
    std::uint64_t id;
    Assignment assignment;
    Report report;
    Nanoseconds completed;
  };
  struct alignas(kCacheLine) Lane {
    std::deque<NotedBlock> blocks;
  };

  std::vector<Lane> lanes_;
  alignas(kCacheLine) std::deque<NotedTask> tasks_;
  std::uint64_t first_id_ = 0;
};

}  // namespace tw::runtime
