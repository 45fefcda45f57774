#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "targets/ipu21/sim/simulator.h"
#include "targets/ipu21/target/pipeline.h"

namespace tw::ipu::sim {

/// All the chips of a package, and the links between them. A chip gets from the one before it only
/// what that has `sent`, bit for bit.
class Line {
 public:
  using Hooks = Simulator::Hooks;
  /// Gives the meter of a chip.
  using Meters = std::function<Simulator::Meter(std::size_t chip)>;

  /// `package` must outlive it.
  explicit Line(const Package& package);

  /// One inference. `from_host` are the outputs of the host program.
  PipelineTiming run(std::span<const Tensor> from_host, const Hooks& hooks = {},
                     const Meters& meters = {}, std::optional<Relief> relief = {});
  void run_prompt(std::span<const Tensor> from_host, const Hooks& hooks = {});

  /// Those of the last run, in order of chip and of place.
  std::vector<Strain> strains() const;
  // As the Simulator's.
  PipelineTiming time(const Meters& meters = {});
  PipelineTiming time_quickly();
  PipelineTiming time_prompt();

  Tensor read(std::size_t chip, const Binding& binding) const { return chips_[chip].read(binding); }

 private:
  enum class Which : std::uint8_t { kMain, kPrompt };

  const Program& program(std::size_t chip, Which which) const;
  std::vector<Tensor> inputs_of(std::size_t chip, Which which,
                                std::span<const Tensor> from_host) const;
  Hooks hooks_of(std::size_t chip, const Hooks& whole) const;
  /// Calls `execute(chip)` for each in turn.
  PipelineTiming in_turn(Which which, const std::function<Timing(std::size_t)>& execute) const;

  const Package& package_;
  std::deque<Simulator> chips_;
};

}  // namespace tw::ipu::sim
