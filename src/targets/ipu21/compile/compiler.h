#pragma once

#include <set>
#include <string>

#include "passes/passes.h"
#include "targets/ipu21/compile/search.h"

namespace tw::ipu {

/// What runs on the host and what on the device, before layers are rolled into Repeats.
passes::Partition partition_for(const graph::Graph& model, DType precision);
/// The graph that the planner takes, of such a device part.
graph::Graph rolled(const graph::Graph& device);

/// The pipeline, stopped after the search so that `explain` can ask about the plan as well.
class Compiler {
 public:
  /// Runs the graph passes, and calibrates.
  Compiler(const graph::Graph& model, const CompileOptions& options);

  Search& search() { return search_; }
  Stages& stages() { return stages_; }
  const graph::Graph& graph() const { return graph_; }
  const mid::Decoding* decoding() const { return decoding_ ? &*decoding_ : nullptr; }
  const mid::Calibration& calibration() const { return calibration_.products; }

  double calibrated_cosine() const { return calibration_.cosine; }
  /// Throws Error if the plan names an operator that the model does not have.
  void check_operators(const Plan& plan) const;

  Compilation emit(const Build& built);

 private:
  const CompileOptions& options_;
  Stages stages_;
  emit::Interface interface_;
  graph::Graph graph_;
  std::optional<mid::Decoding> decoding_;  // With the prompt's graph as the planner takes it.
  double multiplies_ = 0;
  std::set<std::string> nameable_;  // By a plan.
  calibrate::Result calibration_;
  Search search_;
};

}  // namespace tw::ipu
