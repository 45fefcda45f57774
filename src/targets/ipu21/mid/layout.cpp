#include "targets/ipu21/mid/layout.h"

#include <fmt/format.h>

#include <algorithm>

#include "support/ids.h"

namespace tw::ipu::mid {

Cuts even_cuts(std::int64_t extent, std::int64_t parts, std::int64_t unit) {
  const std::int64_t units = ceil_div(extent, unit);
  parts = std::min(parts, units);
  Cuts cuts;
  for (std::int64_t i = 0; i <= parts; ++i)
    cuts.push_back(std::min(extent, ceil_div(i * units, parts) * unit));
  return cuts;
}

std::int64_t largest_part(std::int64_t extent, std::int64_t parts, std::int64_t unit) {
  return std::min(extent, ceil_div(ceil_div(extent, unit), parts) * unit);
}

std::vector<std::int64_t> useful_part_counts(std::int64_t units, std::int64_t most, bool paired) {
  std::vector<std::int64_t> counts{1};
  for (std::int64_t parts = 2; parts <= std::min(units, most); ++parts) {
    const bool smaller = ceil_div(units, parts) < ceil_div(units, counts.back());
    if (smaller || (paired && parts % 2 == 0 && counts.back() == parts - 1))
      counts.push_back(parts);
  }
  return counts;
}

int Layout::cell_at(const Index3& position) const {
  const Index3 size = grid();
  return static_cast<int>((position[kMatrix] * size[kRow] + position[kRow]) * size[kColumn] +
                          position[kColumn]);
}

Layout::Cell Layout::cell_holding(const Index3& element) const {
  Cell cell{};
  Index3 at;
  for (const Axis axis : {kMatrix, kRow, kColumn}) {
    const auto end = std::ranges::upper_bound(cuts[axis], element[axis]);
    at[axis] = end - cuts[axis].begin() - 1;
    cell.origin[axis] = end[-1];
    cell.extent[axis] = end[0] - end[-1];
  }
  cell.number = cell_at(at);
  return cell;
}

Index3 Layout::position(int cell) const {
  const Index3 size = grid();
  return {cell / size[kColumn] / size[kRow], cell / size[kColumn] % size[kRow],
          cell % size[kColumn]};
}

Index3 Layout::origin(int cell) const {
  const Index3 at = position(cell);
  return {cuts[kMatrix][at[kMatrix]], cuts[kRow][at[kRow]], cuts[kColumn][at[kColumn]]};
}

Index3 Layout::extent(int cell) const {
  const Index3 at = position(cell);
  const auto length = [&](Axis axis) { return cuts[axis][at[axis] + 1] - cuts[axis][at[axis]]; };
  return {length(kMatrix), length(kRow), length(kColumn)};
}

Layout on_first_tiles(Order order, std::array<Cuts, 3> cuts) {
  Layout layout{order, std::move(cuts), 1, {}};
  for (int cell = 0; cell < layout.cells(); ++cell)
    layout.owners.push_back(static_cast<Tile>(cell));
  return layout;
}

Layout collapsed(const Layout& layout, Axis axis) {
  Layout result{
      layout.order, layout.cuts, static_cast<int>(layout.grid()[axis]) * layout.replicas, {}};
  result.cuts[axis] = {0, 1};
  for (int cell = 0; cell < result.cells(); ++cell) {
    for (Index3 at = result.position(cell); at[axis] < layout.grid()[axis]; ++at[axis])
      std::ranges::copy(layout.owners_of(layout.cell_at(at)), std::back_inserter(result.owners));
  }
  return result;
}

Layout some_columns(const Layout& layout, std::int64_t first, std::int64_t end) {
  Layout part{
      layout.order, {layout.cuts[kMatrix], layout.cuts[kRow], Cuts{0}}, layout.replicas, {}};
  for (const std::int64_t cut : layout.cuts[kColumn]) {
    if (cut > first && cut < end) part.cuts[kColumn].push_back(cut - first);
  }
  part.cuts[kColumn].push_back(end - first);
  for (int cell = 0; cell < part.cells(); ++cell) {
    Index3 origin = part.origin(cell);
    origin[kColumn] += first;
    std::ranges::copy(layout.owners_of(layout.cell_holding(origin).number),
                      std::back_inserter(part.owners));
  }
  return part;
}

Layout shared_out(const Layout& layout, const Index3& shares, const Index3& units) {
  Layout result{layout.order, {Cuts{0}, Cuts{0}, Cuts{0}}, 1, {}};
  std::array<std::vector<std::pair<std::int64_t, std::int64_t>>, 3> parents;  // (part, share of it)
  for (const Axis axis : {kMatrix, kRow, kColumn}) {
    const Cuts& whole = layout.cuts[axis];
    for (std::int64_t part = 0; part + 1 < std::ssize(whole); ++part) {
      const Cuts finer = even_cuts(whole[part + 1] - whole[part], shares[axis], units[axis]);
      for (std::int64_t share = 0; share + 1 < std::ssize(finer); ++share) {
        result.cuts[axis].push_back(whole[part] + finer[share + 1]);
        parents[axis].emplace_back(part, share);
      }
    }
  }
  for (const auto& [matrix, matrix_share] : parents[kMatrix]) {
    for (const auto& [row, row_share] : parents[kRow]) {
      for (const auto& [column, column_share] : parents[kColumn]) {
        result.owners.push_back(layout.owners_of(layout.cell_at(
            {matrix, row,
             column}))[(matrix_share * shares[kRow] + row_share) * shares[kColumn] + column_share]);
      }
    }
  }
  return result;
}

std::string to_string(const Layout& layout) {
  constexpr std::array<const char*, kOrderCount> kOrders{"rows", "panels", "output panels",
                                                         "weight panels"};
  const Index3 shape = layout.shape();
  const Index3 grid = layout.grid();
  const Index3 first = layout.extent(0);
  return fmt::format("[{}] as {} of {} in {}{}", fmt::join(shape, ","), fmt::join(grid, "x"),
                     fmt::join(first, "x"), kOrders[index_of(layout.order)],
                     layout.replicas > 1 ? fmt::format(", {} replicas", layout.replicas) : "");
}

}  // namespace tw::ipu::mid
