#pragma once

#include <string>
#include <vector>

#include "report/advice.h"
#include "report/command.h"
#include "report/ipu_breakdown.h"

namespace tw::report {

/// As --precision spells it.
const char* precision_flag(DType precision);

/// Another way to compile the model, which has been planned and scheduled.
struct Trial {
  std::string id;
  std::string headline;
  Command command;
  ipu::Cycles cycles = 0;
  /// How many times as many samples it takes at once.
  int samples = 1;
  std::string remark = {};
};

/// The trials that gained, and notes on how far to trust the figures. `breakdown` is that of the
/// chip that the page shows first.
std::vector<Advice> advise(const ipu::Package& package, const ipu::PipelineTiming& timing,
                           const Breakdown& breakdown, const std::vector<Trial>& trials);

}  // namespace tw::report
