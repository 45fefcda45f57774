#pragma once

#include <tilewright/runtime.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "targets/cpu/bound_program.h"
#include "tiled/schedule.h"

namespace tw::cpu {

/// A bound program, recorded for replay on the task runtime.
class Executable {
 public:
  using Poll = std::function<void()>;

  /// Only a swimlane needs the tasks' names.
  Executable(BoundProgram program, const tiled::Schedule& schedule, Runtime& runtime,
             bool names_tasks = false);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  BoundProgram& program() { return program_; }

  /// Calls `poll`, if it is set, on this thread now and then.
  NamedTensors run(Runtime& runtime, Workspace& workspace, std::span<const Tensor> inputs,
                   const Poll& poll);

 private:
  using Clock = std::chrono::steady_clock;
  struct Kernel;

  void submit_all(const tiled::Schedule& schedule, Runtime& runtime, bool names_tasks);
  void poll_if_due();
  void run_while_polling(Runtime& runtime);

  BoundProgram program_;
  TaskGraph graph_;
  bool has_long_tasks_;
  Poll check_within_task_;

  // Set by the caller before a run.
  const Poll* poll_ = nullptr;
  std::thread::id caller_;
  Clock::time_point next_poll_;  // Only the caller's tasks use it.
  /// Set when a task or a poll throws. It only spares work, so it publishes nothing.
  std::atomic<bool> failed_ = false;
};

}  // namespace tw::cpu
