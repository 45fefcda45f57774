#pragma once

#include <optional>
#include <string>

namespace tw::cli {

struct SwimlaneFlags {
  std::string file;
  std::optional<std::string> against;
  bool json = false;
};

void swimlane(const SwimlaneFlags& flags);

}  // namespace tw::cli
