#pragma once

#include <functional>

#include "graph/graph.h"
#include "support/error.h"
#include "targets/ipu21/sim/range_watch.h"

namespace tw {

/// The inputs are so far from those that FP8 was calibrated on that a result is spoiled.
class OutOfCalibration : public Error {
 public:
  using Error::Error;
};

/// An inference in which some values left the range of their type.
struct StrainedRun {
  const ipu::Package& package;
  const graph::Graph& host_program;
  const std::vector<ipu::sim::Strain>& strains;
  const NamedTensors& outputs;
  /// Runs it again, with some of the strains relieved.
  std::function<NamedTensors(const ipu::sim::Relief& relief)> relieved;
  /// Whether the caller can calibrate again, and so wants to hear of smaller losses.
  bool can_calibrate;
};

/// Throws an Error that names the node to blame, if relieving the strains changes an output.
void require_unspoiled(const StrainedRun& run);

}  // namespace tw
