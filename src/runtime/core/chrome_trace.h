#pragma once

#include <tilewright/swimlane.h>

#include <string>

namespace tw::runtime {

/// What write_chrome_trace writes.
std::string chrome_trace(const Swimlane& swimlane);

}  // namespace tw::runtime
