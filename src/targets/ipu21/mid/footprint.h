#pragma once

#include <span>
#include <vector>

#include "targets/ipu21/mid/mid.h"

namespace tw::ipu::mid {

/// For each tile, the most bytes of weights and other values that are alive at once. No placement
/// can do with less. `extra` may add, for each operator, bytes on each tile while it runs.
std::vector<std::int64_t> peak_bytes(const Program& program,
                                     std::span<const std::vector<std::int32_t>> extra = {});

}  // namespace tw::ipu::mid
