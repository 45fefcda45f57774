#pragma once

#include "import/hub/architecture.h"
#include "import/hub/checkpoint.h"
#include "import/hub/layers.h"

namespace tw::hub {

/// Every family, from the same blocks. It reads each weight once, here.
Checkpoint build_transformer(Architecture architecture, const WeightReader& given);

}  // namespace tw::hub
