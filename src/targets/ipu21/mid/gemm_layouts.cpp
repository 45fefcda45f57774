#include "targets/ipu21/mid/gemm_layouts.h"

#include <functional>

namespace tw::ipu::mid {
namespace {

template <class Owner>
Layout build(Order order, std::array<Cuts, 3> cuts, std::int64_t replicas, Owner owner) {
  Layout layout{order, std::move(cuts), static_cast<int>(replicas), {}};
  for (int cell = 0; cell < layout.cells(); ++cell) {
    const Index3 at = layout.position(cell);
    for (std::int64_t replica = 0; replica < replicas; ++replica)
      layout.owners.push_back(owner(at, replica));
  }
  return layout;
}

/// An axis of groups that are `within.back()` long: cut between them, and within each.
Cuts across_groups(const Cuts& groups, const Cuts& within, std::int64_t extent) {
  Cuts cuts;
  for (std::size_t i = 0; i + 1 < groups.size(); ++i) {
    for (std::size_t j = 0; j + 1 < within.size(); ++j)
      cuts.push_back(groups[i] * within.back() + within[j]);
  }
  cuts.push_back(extent);
  return cuts;
}

}  // namespace

GemmLayouts::GemmLayouts(const GemmProblem& problem, const GemmGrid& grid, Pairing pairing)
    : grid_(grid),
      pairing_(pairing),
      column_unit_(problem.column_unit()),
      batch_(even_cuts(problem.batch, grid.batch)),
      rows_(even_cuts(problem.rows, grid.rows)),
      depth_(even_cuts(problem.inner, grid.inner, kPanelBytes / size_of(problem.dtype))),
      inner_(depth_),
      columns_(even_cuts(problem.columns, grid.columns, column_unit_)) {
  if (!problem.convolution) return;
  const Convolution& convolution = *problem.convolution;
  positions_ = PositionGrid(convolution.window, grid.rows).cut(convolution.channels);
  taps_ = convolution.window.taps();
  rows_ = positions_->outputs;
  inner_ = across_groups(batch_, depth_, convolution.channels);
  columns_ = across_groups(batch_, columns_, convolution.filters);
  batch_ = {0, 1};
}

Layout GemmLayouts::left() const {
  return build(Order::kPanels, {batch_, positions_ ? positions_->inputs : rows_, inner_},
               grid_.columns, [&](const Index3& at, std::int64_t column) {
                 return tile(at[kMatrix] + at[kColumn] / grid_.inner, at[kRow],
                             at[kColumn] % grid_.inner, column);
               });
}

Layout GemmLayouts::right() const {
  return build(Order::kWeights, {positions_ ? Cuts{0, taps_} : batch_, columns_, depth_},
               grid_.rows, [&](const Index3& at, std::int64_t row) {
                 return tile(at[kMatrix] + at[kRow] / grid_.columns, row, at[kColumn],
                             at[kRow] % grid_.columns);
               });
}

Layout GemmLayouts::partials() const {
  Cuts matrices{0};
  for (std::int64_t part = 0; part < grid_.inner; ++part) {
    for (std::size_t i = 1; i < batch_.size(); ++i)
      matrices.push_back(part * batch_.back() + batch_[i]);
  }
  const std::int64_t each = std::ssize(batch_) - 1;
  return build(Order::kOutput, {matrices, rows_, columns_}, 1, [&](const Index3& at, std::int64_t) {
    return tile_of_block({at[kMatrix] % each, at[kRow], at[kColumn]}, at[kMatrix] / each);
  });
}

Layout GemmLayouts::sums(SumSplit split) const {
  const Layout blocks = build(Order::kOutput, {batch_, rows_, columns_}, grid_.inner,
                              std::bind_front(&GemmLayouts::tile_of_block, this));
  return shared_out(blocks, {1, split.rows, split.columns}, {1, 1, column_unit_});
}

Tile GemmLayouts::tile_of_block(const Index3& at, std::int64_t inner) const {
  return tile(at[kMatrix] + at[kColumn] / grid_.columns, at[kRow], inner,
              at[kColumn] % grid_.columns);
}

Tile GemmLayouts::tile(std::int64_t batch, std::int64_t row, std::int64_t inner,
                       std::int64_t column) const {
  return static_cast<Tile>(
      pairing_ == Pairing::kLeft
          ? ((batch * grid_.rows + row) * grid_.inner + inner) * grid_.columns + column
          : ((batch * grid_.columns + column) * grid_.inner + inner) * grid_.rows + row);
}

}  // namespace tw::ipu::mid
