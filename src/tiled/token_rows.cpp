#include "tiled/token_rows.h"

#include <algorithm>

namespace tw::tiled {
namespace {

/// The layout in two parts: the rows that it reads, and the places within a row.
std::optional<std::array<Strided, 2>> split(const Strided& layout, std::int64_t width) {
  std::array parts{Strided{layout.shape, layout.strides, layout.offset / width},
                   Strided{layout.shape, layout.strides, layout.offset % width}};
  for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
    const bool crosses = layout.strides[axis] != 0 && layout.strides[axis] % width == 0;
    parts[crosses ? 1 : 0].shape[axis] = 1;
    parts[0].strides[axis] /= width;
  }
  return stays_within(parts[1], width) ? std::optional(parts) : std::nullopt;
}

}  // namespace

std::optional<Shape> TokenRows::token_axes(const TokenGrid& grid) const {
  const auto parts = split(layout, width);
  if (!parts) return {};
  const View tokens{{}, (*parts)[0]};
  Shape axes;
  for (int axis = 0; axis < tokens.rank(); ++axis) {
    if (tokens.extent(axis) > 1) axes.push_back(axis);
  }
  std::ranges::stable_sort(axes, std::greater(),
                           [&](std::int64_t axis) { return tokens.layout.strides[axis]; });
  const bool is_whole =
      is_identity(tokens.permuted(tokens_first(axes, tokens.rank())).layout, grid.count());
  return is_whole ? std::optional(axes) : std::nullopt;
}

bool TokenRows::reads_only(const TokenGrid& grid) const {
  const auto parts = split(layout, width);
  Tensor is_real({DType::kBool, {grid.count()}});
  for (const std::int64_t place : grid.real) is_real.mutable_span<std::uint8_t>()[place] = 1;
  return parts && read_strided(is_real, (*parts)[0]).bytes().find('\0') == std::string_view::npos;
}

std::optional<Shape> leading_token_axes(const Shape& shape, const TokenGrid& grid) {
  Shape axes;
  if (shape.size() > 2 && shape[0] == grid.sequences && shape[1] == grid.length) {
    axes = {0, 1};
  } else if (shape.size() > 1 && shape[0] == grid.count()) {
    axes = {0};
  }
  erase_if(axes, [&](std::int64_t axis) { return shape[axis] == 1; });
  return axes.empty() ? std::nullopt : std::optional(axes);
}

Shape tokens_first(const Shape& token_axes, int rank) {
  Shape order = token_axes;
  for (int axis = 0; axis < rank; ++axis) {
    if (std::ranges::count(token_axes, axis) == 0) order.push_back(axis);
  }
  return order;
}

}  // namespace tw::tiled
