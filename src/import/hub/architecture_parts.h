#pragma once

#include "import/hub/architecture.h"

/// Each of these completes the layers that an architecture has. A family whose configuration lacks
/// the keys is left as it is.
namespace tw::hub {

/// Which layers are recurrent, and their sizes.
void read_recurrence(const Config& config, Architecture& a);
/// Which layers have experts, and the sizes of those and of the MLPs.
void read_mlps(const Config& config, Architecture& a);
/// Gemma 4's: larger heads where no window slides, shared caches, and an embedding for each layer.
void read_global_layers(const Config& config, Architecture& a);

}  // namespace tw::hub
