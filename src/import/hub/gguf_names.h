#pragma once

#include "import/hub/architecture.h"
#include "import/hub/gguf_config.h"

namespace tw::hub {

/// Gives the modules that the family has GGUF's names, and says how the converter has left them.
void name_as_in_gguf(Architecture& a, const GgufConfig& config, const Gguf& file);

}  // namespace tw::hub
