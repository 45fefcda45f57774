#pragma once

#include <string_view>

namespace tw::report {

/// A file of src/report/page as it was at build time, or nothing if there is none of that name.
std::string_view page_file(std::string_view name);

}  // namespace tw::report
