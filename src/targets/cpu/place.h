#pragma once

#include "targets/cpu/program.h"

namespace tw::cpu {

/// Where each temporary lies in one block of memory.
struct Placement {
  IdVector<BufferId, std::int64_t> offsets;
  std::int64_t bytes = 0;
};

/// Temporaries that are never live together, in the order of the tasks, may share their bytes.
Placement place(const Program& program);

}  // namespace tw::cpu
