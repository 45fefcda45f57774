#pragma once

#include <string>
#include <string_view>

#include "support/json.h"

namespace tw::report {

/// An HTML file of src/report/page as one self-contained page: the style sheets and scripts that
/// it links to are put in line, and `data` goes in its empty script element of that id.
std::string assemble_page(std::string_view html_file, const Json& data);

}  // namespace tw::report
