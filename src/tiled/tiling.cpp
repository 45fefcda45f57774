#include "tiled/tiling.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace tw::tiled {

std::vector<Range> cut(std::int64_t extent, std::int64_t parts, std::int64_t unit) {
  const std::int64_t units = ceil_div(extent, unit);
  parts = std::min(parts, units);
  std::vector<Range> ranges;
  for (std::int64_t part = 0; part < parts; ++part) {
    const std::int64_t first = part * units / parts * unit;
    ranges.push_back({first, std::min((part + 1) * units / parts * unit, extent) - first});
  }
  return ranges;
}

std::vector<Box> cut(const Shape& shape, std::int64_t parts) {
  std::vector<Box> boxes{{}};
  for (const std::int64_t extent : shape) {
    std::vector<Box> finer;
    const std::vector<Range> ranges = cut(extent, ceil_div(parts, std::ssize(boxes)));
    for (const Box& box : boxes) {
      for (const Range& range : ranges) finer.emplace_back(box).push_back(range);
    }
    boxes = std::move(finer);
  }
  return boxes;
}

Program tile(Program program, const Tiling& tiling) {
  for (const OperatorId id : program.operators.ids()) {
    for (Box& box : tiling(program.operators[id].whole))
      program.tasks.push_back({id, std::move(box)});
  }
  return program;
}

}  // namespace tw::tiled
