#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "targets/ipu21/target/shard_format.h"
#include "targets/ipu21/target/target.h"

namespace tw::ipu::mid {

/// Where an axis is cut: 0, each boundary, then the axis's extent.
using Cuts = std::vector<std::int64_t>;

/// At most `parts` nearly equal pieces of `extent`, cut only at multiples of `unit`.
Cuts even_cuts(std::int64_t extent, std::int64_t parts, std::int64_t unit = 1);

/// The size of the largest of those.
std::int64_t largest_part(std::int64_t extent, std::int64_t parts, std::int64_t unit);
/// The fewest parts that give each possible size of part; if `paired`, also the fewest even number.
std::vector<std::int64_t> useful_part_counts(std::int64_t units, std::int64_t most,
                                             bool paired = false);

/// A stack of matrices cut into a grid of cells, and the tiles that hold each cell.
struct Layout {
  Order order = Order::kRows;
  std::array<Cuts, 3> cuts;
  int replicas = 1;
  std::vector<Tile> owners;  // `replicas` for each cell. No tile appears twice.

  Index3 shape() const { return {cuts[kMatrix].back(), cuts[kRow].back(), cuts[kColumn].back()}; }
  Index3 grid() const {
    return {std::ssize(cuts[kMatrix]) - 1, std::ssize(cuts[kRow]) - 1,
            std::ssize(cuts[kColumn]) - 1};
  }
  int cells() const { return static_cast<int>(element_count(grid())); }

  int cell_at(const Index3& position) const;
  struct Cell {
    int number;
    Index3 origin;
    Index3 extent;

    bool holds(const Index3& element) const {
      const auto has = [&](Axis a) {
        return origin[a] <= element[a] && element[a] < origin[a] + extent[a];
      };
      return has(kColumn) && has(kRow) && has(kMatrix);
    }
  };
  Cell cell_holding(const Index3& element) const;
  Index3 position(int cell) const;
  Index3 origin(int cell) const;
  Index3 extent(int cell) const;
  ShardFormat format(int cell, DType dtype) const { return {dtype, order, extent(cell)}; }
  std::span<const Tile> owners_of(int cell) const {
    return std::span(owners).subspan(static_cast<std::size_t>(cell) * replicas, replicas);
  }

  bool operator==(const Layout&) const = default;
};

/// One owner for each cell: tiles 0, 1, 2...
Layout on_first_tiles(Order order, std::array<Cuts, 3> cuts);

/// `axis` shrunk to one element, which all the cells along it share.
Layout collapsed(const Layout& layout, Axis axis);

/// Columns [first, end), on the tiles that have them.
Layout some_columns(const Layout& layout, std::int64_t first, std::int64_t end);

/// Each cell cut into at most `shares` along each axis, at multiples of `units`, and each share
/// given to another of the cell's replicas.
Layout shared_out(const Layout& layout, const Index3& shares, const Index3& units);

std::string to_string(const Layout& layout);

}  // namespace tw::ipu::mid
