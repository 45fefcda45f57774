#pragma once

#include <functional>

#include "tiled/program.h"

namespace tw::tiled {

/// `extent` in at most `parts` ranges of nearly equal length, which start at multiples of `unit`.
std::vector<Range> cut(std::int64_t extent, std::int64_t parts, std::int64_t unit = 1);

/// A shape in about `parts` boxes, cut along its first axes first.
std::vector<Box> cut(const Shape& shape, std::int64_t parts);

/// A target's policy: the boxes, which cover the result once, in the order in which to start them.
using Tiling = std::function<std::vector<Box>(const Tile& whole)>;

/// Cuts each operator into tasks. No task takes only a part of a sum, so results do not depend on
/// the policy.
Program tile(Program program, const Tiling& tiling);

}  // namespace tw::tiled
