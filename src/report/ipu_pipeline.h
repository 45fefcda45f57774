#pragma once

#include <string>

#include "support/json.h"
#include "targets/ipu21/package/package.h"
#include "targets/ipu21/target/pipeline.h"

namespace tw::report {

/// "chip 2", or "link 2-3".
std::string name_of(const ipu::PipelineTiming::Stage& stage);

/// The chips and links of a package, for summaries and the page alike. Users' scripts read these
/// keys. One chip has only `chips` and `interval_cycles`.
Json pipeline_json(const ipu::Package& package, const ipu::PipelineTiming& timing);

}  // namespace tw::report
