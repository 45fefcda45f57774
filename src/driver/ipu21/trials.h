#pragma once

#include <vector>

#include "driver/core/options.h"
#include "report/ipu_advice.h"

namespace tw::driver {

/// A model that has been compiled for ipu21, and how.
struct Baseline {
  const ModelSource& source;
  const Options& options;
  const graph::InputTypes& types;
  const NamedTensors& inputs;  // Those that `command` reads, if any.
  const report::Command& command;
  const ipu::Package& package;
  const ipu::PipelineTiming& timing;
};

/// Compiles each change that might pay, just as its command would. A change that the compiler
/// refuses is left out.
std::vector<report::Trial> try_changes(const Baseline& baseline);

}  // namespace tw::driver
