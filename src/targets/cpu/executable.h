#pragma once

#include <tilewright/runtime.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "targets/cpu/place.h"

namespace tw::cpu {

/// Memory that the programs of one model use in turn.
struct Workspace {
  AlignedFloats temporaries{0, huge_pages()};
  /// The last results. Those that the caller has dropped are written again.
  std::vector<Tensor> outputs;
};

/// A program, placed and recorded for replay.
class Executable {
 public:
  using Poll = std::function<void()>;
  using Probe = std::function<void(const std::string& name, const Tensor& value)>;

  Executable(Program program, Runtime& runtime);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  /// Calls `poll`, if it is set, on this thread now and then.
  NamedTensors run(Runtime& runtime, Workspace& workspace, std::span<const Tensor> inputs,
                   const Poll& poll);
  /// Runs the tasks one by one on this thread, and shows each of the model's tensors.
  NamedTensors run_in_order(Workspace& workspace, std::span<const Tensor> inputs,
                            const Probe& probe);

 private:
  using Clock = std::chrono::steady_clock;
  struct Kernel;

  void submit_all(Runtime& runtime);
  NamedTensors bind(Workspace& workspace, std::span<const Tensor> inputs);
  void poll_if_due();

  Program program_;
  Placement placement_;
  TaskGraph graph_;

  // Set by the caller before a run.
  Frame frame_;
  const Poll* poll_ = nullptr;
  std::thread::id caller_;
  Clock::time_point next_poll_;  // Only the caller's tasks use it.
  /// Set by a task that throws. It only spares work, so it publishes nothing.
  std::atomic<bool> failed_ = false;
};

}  // namespace tw::cpu
