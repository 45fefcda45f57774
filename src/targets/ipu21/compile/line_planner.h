#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "targets/ipu21/compile/balance.h"
#include "targets/ipu21/compile/search.h"

namespace tw::ipu {

/// One chip's share, and the search for its plan.
struct ChipJob {
  ChipJob(Share own, Plan pins, const CompileOptions& options, Stages& stages)
      : share(std::move(own)), pins(std::move(pins)), search(share, this->pins, options, stages) {}

  const Share share;
  const Plan pins;
  Search search;
  Build built = {};
};

struct BuiltLine {
  std::vector<std::unique_ptr<ChipJob>> chips;
  std::vector<Cut> cuts;
  /// Of all the link phases of one inference.
  Cycles link_cycles = 0;

  Cycles cycles() const;
};

/// Every choice that led to it.
Plan plan_of(const Build& built);

/// Decides where to cut the device's work, and then searches for each chip's plan.
class LinePlanner {
 public:
  /// The arguments must outlive it and its results.
  LinePlanner(const Share& whole, const CompileOptions& options, Stages& stages);

  /// Throws mid::DoesNotFit, or Error for a plan that cannot be.
  BuiltLine run(const Plan& plan);
  /// Whether each share of its own first cuts fits with room to spare.
  bool fits_easily();

 private:
  /// The first block of each chip, and then the number of blocks.
  using Bounds = std::vector<int>;

  Bounds pinned_bounds(const std::vector<Cut>& cuts) const;
  std::optional<Bounds> balanced_bounds(std::int64_t most_bytes);
  Bounds first_bounds();
  std::int64_t bytes_on(int chip, const Bounds& bounds) const;
  std::optional<int> earlier_twin(int chip, const Bounds& bounds, const Plan& plan) const;
  /// If a chip does not fit, `chip` is left at its number.
  BuiltLine build(const Bounds& bounds, const Plan& plan, int& chip);

  const Share& whole_;
  const CompileOptions& options_;
  Stages& stages_;
  Divider divider_;
  mid::OperatorNames names_;
  std::vector<BlockCost> costs_;  // Empty until cuts have to be chosen.
};

}  // namespace tw::ipu
