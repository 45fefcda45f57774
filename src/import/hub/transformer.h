#pragma once

#include <functional>

#include "import/hub/architecture.h"
#include "import/hub/checkpoint.h"

namespace tw::hub {

struct WeightReader {
  std::function<bool(const std::string& name)> has;
  /// The shape is what the configuration asks for.
  std::function<Tensor(const std::string& name, const Shape& shape)> read;
};

/// Every family, from the same blocks. It reads each weight once, here.
Checkpoint build_transformer(Architecture architecture, const WeightReader& reader);

}  // namespace tw::hub
