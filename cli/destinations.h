#pragma once

#include <initializer_list>
#include <string_view>

namespace tw::cli {

/// Names the files that a command is going to write, so that a mistyped path does not cost a whole
/// compilation, and none replaces an input or another. Empty names are left out. If one is the
/// standard output, whatever else the command prints goes to the standard error.
void announce_results(std::initializer_list<std::string_view> paths);

}  // namespace tw::cli
