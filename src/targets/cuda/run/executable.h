#pragma once

#include "targets/cuda/run/first_run.h"
#include "targets/cuda/run/launch.h"

namespace tw::gpu {

/// A plan on the device. The kernels have not been tried on a GPU, so its first run is checked.
class Executable {
 public:
  using Poll = std::function<void()>;
  using Probe = std::function<void(const std::string& name, const Tensor& value)>;

  Executable(Plan plan, Gpu& gpu, Weights& weights);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  const Plan& plan() const { return plan_; }
  const ProgramMemory& memory() const { return memory_; }

  NamedTensors run(std::span<const Tensor> inputs, const Rows& rows, const Poll& poll);
  /// Operator by operator. `probe` sees each of the model's tensors.
  NamedTensors run_probed(std::span<const Tensor> inputs, const Probe& probe);

  /// How many steps `run_greedily` takes at most. None, unless it is a decoder's step.
  std::int64_t most_greedy_steps() const;
  /// Steps in one launch, in which the first `choosing` rows each go on with their likeliest token.
  /// `inputs` are each step's, but only the first's tokens count. Gives what TokenLoop::chosen
  /// does.
  ChosenTokens run_greedily(std::span<const std::vector<Tensor>> inputs, const Rows& rows,
                            std::int64_t choosing, std::span<const std::int64_t> stop_tokens,
                            const Poll& poll);

 private:
  using Watch = std::function<void(tiled::OperatorId op, bool on_host, Mirror& mirror)>;

  Mirror begin(std::span<const Tensor> inputs, const Rows& rows);
  NamedTensors run_whole(std::span<const Tensor> inputs, const Rows& rows, bool is_seen);
  NamedTensors run_stepwise(std::span<const Tensor> inputs, const Rows& rows, const Watch& watch);
  bool& has_checked(std::span<const tiled::Place> places);
  void check_run(std::span<const Tensor> inputs, const Rows& rows, const NamedTensors& outputs,
                 const Poll& poll);
  void check_loop(std::span<const std::vector<Tensor>> inputs, const Rows& rows,
                  const ChosenTokens& chosen, const Poll& poll);

  Plan plan_;
  Gpu& gpu_;
  const Weights& weights_;
  ProgramMemory memory_;
  std::optional<TokenLoop> loop_;
  std::vector<Launch> launches_;  // Of the stages on the device.
  std::vector<std::byte> staging_;
  /// A step whose keys reach a second part has a first run of its own.
  bool has_checked_run_ = false;
  bool has_checked_split_run_ = false;
  bool has_checked_loop_ = false;
};

}  // namespace tw::gpu
