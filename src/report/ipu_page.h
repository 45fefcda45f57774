#pragma once

#include <string>
#include <vector>

#include "targets/ipu21/audit/profile.h"

namespace tw::report {

/// The HTML report of a package.
std::string ipu_page(const ipu::Package& package, const ipu::audit::Profile& profile,
                     const std::string& title, const std::vector<std::string>& host_nodes);

}  // namespace tw::report
