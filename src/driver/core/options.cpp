#include "driver/core/options.h"

#include <algorithm>

#include "support/error.h"

namespace tw::driver {
namespace {

constexpr std::array<std::string_view, 3> kTargetNames{"ipu21", "cpu", "cuda"};

}  // namespace

std::string_view name_of(Target target) {
  require(index_of(target) < kTargetNames.size(), "there is no target {}", index_of(target));
  return kTargetNames[index_of(target)];
}

Target target_named(std::string_view name) {
  return static_cast<Target>(std::ranges::find(kTargetNames, name) - kTargetNames.begin());
}

}  // namespace tw::driver
