#pragma once

#include <set>
#include <string>

#include "passes/passes.h"
#include "targets/ipu21/compile/line_planner.h"

namespace tw::ipu {

/// What runs on the host and what on the device, before layers are rolled into Repeats.
passes::Partition partition_for(const graph::Graph& model, DType precision);
/// The graph that the planner takes, of such a device part.
graph::Graph rolled(const graph::Graph& device);

/// The same for a decoder's program for prompts, if the options have one.
std::optional<mid::Decoding> with_prompt_rolled(const CompileOptions& options);

/// The stages, stopped after the search so that `explain` can ask about the plan as well.
class Compiler {
 public:
  /// Runs the graph passes, and calibrates.
  Compiler(const graph::Graph& model, const CompileOptions& options);

  /// Throws Error if the plan names an operator that the model does not have.
  void check_operators(const Plan& plan) const;
  /// The result must not outlive the compiler.
  BuiltLine search(const Plan& plan) { return LinePlanner(whole_, options_, stages_).run(plan); }
  Stages& stages() { return stages_; }
  bool folds_norms() const { return folds_norms_.value_or(false); }
  double calibrated_cosine() const { return calibration_.cosine; }

  /// Only once.
  Compilation emit(BuiltLine line);

 private:
  void choose_scales(std::span<const graph::Graph> forms, const passes::Partition& partition);
  void add_chip(const ChipJob& job, Compilation& result);

  const CompileOptions& options_;
  Stages stages_;
  Share whole_;
  /// Empty if that is not a choice for this model.
  std::optional<bool> folds_norms_;
  Package package_;                   // Without its chips, and the places of its outputs.
  std::vector<std::size_t> results_;  // For each output of the device, which of the model's it is.
  std::set<std::string> nameable_;    // By a plan.
  calibrate::Result calibration_;
};

}  // namespace tw::ipu
