#pragma once

#include <string>
#include <vector>

#include "report/ipu_advice.h"
#include "targets/ipu21/audit/profile.h"

namespace tw::report {

/// What a package does not say about itself.
struct IpuContext {
  std::string title;
  std::int64_t items = 1;  // In one inference.
  std::vector<std::string> host_nodes = {};
  /// Commands for this very program. A package has the second, and a model in a file the first.
  std::optional<Command> explain = {};
  std::optional<Command> audit = {};
  std::vector<Trial> trials = {};
};

/// The HTML report of a package.
std::string ipu_page(const ipu::Package& package, const ipu::audit::PipelineProfile& profile,
                     const IpuContext& context);

}  // namespace tw::report
