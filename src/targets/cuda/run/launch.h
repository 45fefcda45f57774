#pragma once

#include "targets/cuda/run/token_loop.h"

namespace tw::gpu {

/// Some of a program's operators, recorded as one launch of a resident kernel.
class Launch {
 public:
  /// With a loop, its tasks follow the operators'.
  Launch(const Plan& plan, const ProgramMemory& memory, const Stage& operators, Gpu& gpu,
         const TokenLoop* loop = nullptr);

  /// Throws Error that names the node, for a task that raises one, and for a stall.
  void run(const cuda::RunOptions& options = {});
  /// The same, but it never joins a swimlane.
  void run_unseen(const cuda::RunOptions& options = {});

 private:
  std::vector<TaskId> submit_operators(const Stage& operators);
  void submit_loop(const TokenLoop& loop, const std::vector<TaskId>& last);
  TaskId submit(const std::string& name, const Call& call, std::span<const TaskId> after,
                cuda::LiveIf live = {}, bool may_skip_gate = false);
  TaskId join(std::span<const TaskId> tasks);
  void explain_failures(const std::function<void()>& work);

  const Plan& plan_;
  const ProgramMemory& memory_;
  Gpu& gpu_;
  cuda::ListRuntimeBase& runtime_;
  std::map<TaskId, tiled::OperatorId> first_tasks_;  // Of each operator.
  cuda::ListGraph graph_;
};

/// What its products compute in: kF32, kF16 or kBF16. Nothing for any other operator.
std::optional<DType> arithmetic_of(const tiled::Operator& op, const Locations& locations);

}  // namespace tw::gpu
