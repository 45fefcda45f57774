#pragma once

#include <cstdint>
#include <vector>

#include "targets/ipu21/low/low.h"

namespace tw::ipu::low {

/// For each tile, the bytes of its program that do not fit in the memory reserved for code.
std::vector<std::int64_t> extra_code_bytes(const Program& program);

}  // namespace tw::ipu::low
