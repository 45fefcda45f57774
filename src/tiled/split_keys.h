#pragma once

#include <functional>

#include "tiled/program.h"

namespace tw::tiled {

/// Lets several tasks share the keys of each attention to a cache, and adds the operator that
/// merges their results. `count_parts` is given the attention's heads times its rows, and returns 1
/// to leave it whole. Any tasks of the program are dropped.
Program split_keys(Program program, const std::function<std::int64_t(std::int64_t)>& count_parts,
                   std::int64_t run = PagedAttention::kRunOfKeys);

}  // namespace tw::tiled
