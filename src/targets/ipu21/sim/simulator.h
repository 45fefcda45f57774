#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "targets/ipu21/package/package.h"
#include "targets/ipu21/sim/fabric.h"
#include "targets/ipu21/sim/range_watch.h"
#include "targets/ipu21/target/timeline.h"

namespace tw::ipu::sim {

/// One chip, with its part of a package loaded. A fault is an Error that names the tile, the phase
/// and the address.
class Simulator {
 public:
  /// What one run of a step cost one tile.
  struct Charge {
    Cycles work = 0;     // In kernels, or before an exchange in patching.
    Cycles assumed = 0;  // The part of `work` whose price is assumed.
    Cycles row = 0;
  };
  /// Called after each step with a charge for each tile.
  using Meter = std::function<void(std::uint32_t step, int iteration, std::span<const Charge>)>;
  struct Hooks {
    /// Sees each of the model's tensors that the program computes, as a stack of matrices.
    std::function<void(const std::string& name, const Tensor& value)> probe;
    /// Called after each step with the fraction of the steps that have run.
    std::function<void(double)> progress;
  };

  /// `chip` must outlive the simulator.
  explicit Simulator(const Chip& chip);

  /// One inference. `inputs` has a tensor for each of the chip's input bindings.
  Timing run(std::span<const Tensor> inputs, const Hooks& hooks = {}, const Meter& meter = {},
             RangeWatch watch = RangeWatch());
  /// The same for a decoder's prompt program. Its cache keeps what either program wrote.
  Timing run_prompt(std::span<const Tensor> inputs, const Hooks& hooks = {});

  /// Where values left their range in the last `run`.
  std::vector<Strain> strains() const { return watch_.strains(); }
  /// The same rows, patches, checks of placement and cycles, with no data moved or computed.
  Timing time(const Meter& meter = {}) { return execute(chip_, Depth::kEveryRow, {}, meter); }
  /// The same cycles, if patches change nothing but addresses, as the compiler's do. It executes
  /// a Repeat's rows only in the first and the last iteration.
  Timing time_quickly() { return execute(chip_, Depth::kSomeRows, {}, {}); }
  Timing time_prompt() { return execute(chip_.prompt.value(), Depth::kSomeRows, {}, {}); }

  /// Reads a tensor after `run`.
  Tensor read(const Binding& binding) const;

 private:
  enum class Depth : std::uint8_t { kData, kEveryRow, kSomeRows };
  struct Position {
    const Program& program;
    std::uint32_t step;
    int iteration;
  };

  void find_rows(const Program& program);
  void start(const Program& program, std::span<const Tensor> inputs, RangeWatch watch);
  void load(std::span<const Chip::Segment> segments);
  void round_weights_as_watched();
  void write(const Binding& binding, const Tensor& converted);
  Timing execute(const Program& program, Depth depth, const Hooks& hooks, const Meter& meter);
  void compute(const ComputeStep& step, Position at, bool with_data, Timeline& timeline);
  /// Calls `work(tile, call)` for each call of the step, with the tiles in parallel.
  template <class Work>
  void for_each_call(const ComputeStep& step, Position at, Work work) const;
  void exchange(const ExchangeStep& step, Position at, Depth depth, Timeline& timeline);
  static std::string describe(Position at);

  const Chip& chip_;
  const Machine& machine_;
  Sram sram_;
  Fabric fabric_;
  std::vector<ElementSet> row_elements_;
  RangeWatch watch_;
  bool has_misrounded_weights_ = false;
  std::vector<std::vector<Charge>> last_charges_;  // Of each exchange step.
  std::vector<Charge> charges_;                    // Of the step that is running.
};

}  // namespace tw::ipu::sim
