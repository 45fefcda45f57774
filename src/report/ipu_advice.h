#pragma once

#include "report/advice.h"
#include "report/ipu_breakdown.h"
#include "targets/ipu21/audit/audit.h"

namespace tw::report {

/// As --precision spells it.
const char* precision_flag(DType precision);
/// The command that shows an operator's choices and their runners-up.
std::string explain_command(const ipu::Package& package, const std::string& op);

std::vector<Advice> advise(const ipu::Package& package, const ipu::Timing& timing,
                           const Breakdown& breakdown, const ipu::audit::Audit& audit);

}  // namespace tw::report
