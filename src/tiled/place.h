#pragma once

#include "tiled/program.h"

namespace tw::tiled {

/// Where each temporary lies in one block of memory. Outputs and caches have their own, and are
/// given offsets past that block only so that all written bytes have an address.
struct Placement {
  IdVector<BufferId, std::int64_t> offsets;
  std::int64_t bytes = 0;
};

/// Temporaries that are never live together, in the order of the operators, may share their bytes.
/// None does until they take `unshared_bytes` together, since each reuse is one more edge.
Placement place(const Program& program, std::int64_t unshared_bytes = 0);

}  // namespace tw::tiled
