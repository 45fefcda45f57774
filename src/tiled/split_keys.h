#pragma once

#include "tiled/program.h"

namespace tw::tiled {

/// Where attention to a cache has fewer heads times rows than this, lets tasks take parts of its
/// keys, and adds the operator that merges them. Any tasks of the program are dropped.
Program split_keys(Program program, std::int64_t wanted_tasks);

}  // namespace tw::tiled
