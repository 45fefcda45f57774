#include "targets/ipu21/mid/gemm_layouts.h"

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

}  // namespace

GemmLayouts::GemmLayouts(const GemmProblem& problem, const GemmGrid& grid, Pairing pairing)
    : grid_(grid),
      pairing_(pairing),
      batch_(even_cuts(problem.batch, grid.batch)),
      rows_(even_cuts(problem.rows, grid.rows)),
      inner_(even_cuts(problem.inner, grid.inner, kPanelBytes / size_of(problem.dtype))),
      columns_(even_cuts(problem.columns, grid.columns, kPanelColumns)) {}

Layout GemmLayouts::left() const {
  return build(Order::kPanels, {batch_, rows_, inner_}, grid_.columns,
               [&](const Index3& at, std::int64_t column) {
                 return tile(at[kMatrix], at[kRow], at[kColumn], column);
               });
}

Layout GemmLayouts::right() const {
  return build(Order::kWeights, {batch_, columns_, inner_}, grid_.rows,
               [&](const Index3& at, std::int64_t row) {
                 return tile(at[kMatrix], row, at[kColumn], at[kRow]);
               });
}

Layout GemmLayouts::partials() const {
  Cuts matrices{0};
  for (std::int64_t part = 0; part < grid_.inner; ++part) {
    for (std::size_t i = 1; i < batch_.size(); ++i)
      matrices.push_back(part * batch_.back() + batch_[i]);
  }
  return build(Order::kOutput, {matrices, rows_, columns_}, 1, [&](const Index3& at, std::int64_t) {
    return tile(at[kMatrix] % grid_.batch, at[kRow], at[kMatrix] / grid_.batch, at[kColumn]);
  });
}

Layout GemmLayouts::sums(SumSplit split) const {
  const Layout blocks = build(Order::kOutput, {batch_, rows_, columns_}, grid_.inner,
                              [&](const Index3& at, std::int64_t inner) {
                                return tile(at[kMatrix], at[kRow], inner, at[kColumn]);
                              });
  return shared_out(blocks, {1, split.rows, split.columns}, {1, 1, kPanelColumns});
}

Tile GemmLayouts::tile(std::int64_t batch, std::int64_t row, std::int64_t inner,
                       std::int64_t column) const {
  return static_cast<Tile>(
      pairing_ == Pairing::kLeft
          ? ((batch * grid_.rows + row) * grid_.inner + inner) * grid_.columns + column
          : ((batch * grid_.columns + column) * grid_.inner + inner) * grid_.rows + row);
}

}  // namespace tw::ipu::mid
