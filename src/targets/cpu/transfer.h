#pragma once

#include <array>

#include "targets/cpu/program.h"

namespace tw::cpu {

/// Copies between two views of one shape and at least two axes, and converts as Cast does.
void transfer(const Frame& frame, const std::array<View, 2>& from_and_to, DType from, DType to);

/// The same between runs of elements.
void transfer(std::int64_t count, const std::byte* source, DType from, std::byte* target, DType to);

}  // namespace tw::cpu
