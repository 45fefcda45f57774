#include <algorithm>

#include "graph/types.h"
#include "ipu/mid/gemm_grid.h"
#include "ipu/mid/operators.h"

namespace tw::ipu::mid {
namespace {

constexpr Operand kFull{Operand::Form::kFull};

/// The layouts of a product on a grid of tiles.
class GridLayouts {
 public:
  GridLayouts(const GemmShape& shape, const GemmGrid& grid, DType dtype)
      : grid_(grid),
        batch_(even_cuts(shape.batch, grid.batch)),
        rows_(even_cuts(shape.rows, grid.rows)),
        inner_(even_cuts(shape.inner, grid.inner, kPanelBytes / size_of(dtype))),
        columns_(even_cuts(shape.columns, grid.columns, kPanelColumns)) {}

  Layout left() const {
    return build(Order::kPanels, {batch_, rows_, inner_}, grid_.columns,
                 [&](const Index3& at, std::int64_t column) {
                   return tile(at[kMatrix], at[kRow], at[kColumn], column);
                 });
  }

  /// Transposed: [batch, columns, inner].
  Layout right() const {
    return build(Order::kWeights, {batch_, columns_, inner_}, grid_.rows,
                 [&](const Index3& at, std::int64_t row) {
                   return tile(at[kMatrix], row, at[kColumn], at[kRow]);
                 });
  }

  /// [inner part and batch, rows, columns]
  Layout partials() const {
    Cuts matrices{0};
    for (std::int64_t part = 0; part < grid_.inner; ++part) {
      for (std::size_t i = 1; i < batch_.size(); ++i)
        matrices.push_back(part * batch_.back() + batch_[i]);
    }
    return build(
        Order::kOutput, {matrices, rows_, columns_}, 1, [&](const Index3& at, std::int64_t) {
          return tile(at[kMatrix] % grid_.batch, at[kRow], at[kMatrix] / grid_.batch, at[kColumn]);
        });
  }

  /// Each block divided among the tiles that computed its partials, `depth` matrices to one.
  Layout sums(std::int64_t depth) const {
    Cuts matrices = batch_;
    for (std::int64_t& cut : matrices) cut *= depth;
    const Refined rows = refine(rows_, grid_.sum_rows, 1);
    const Refined columns = refine(columns_, grid_.sum_columns, kPanelColumns);
    return build(Order::kOutput, {matrices, rows.cuts, columns.cuts}, 1,
                 [&](const Index3& at, std::int64_t) {
                   const auto [row, row_piece] = rows.parents[at[kRow]];
                   const auto [column, column_piece] = columns.parents[at[kColumn]];
                   return tile(at[kMatrix], row, row_piece * grid_.sum_columns + column_piece,
                               column);
                 });
  }

 private:
  struct Refined {
    Cuts cuts{0};
    std::vector<std::pair<std::int64_t, std::int64_t>> parents;  // (part, piece of it)
  };

  static Refined refine(const Cuts& cuts, std::int64_t pieces, std::int64_t unit) {
    Refined result;
    for (std::int64_t part = 0; part + 1 < std::ssize(cuts); ++part) {
      const Cuts finer = even_cuts(cuts[part + 1] - cuts[part], pieces, unit);
      for (std::int64_t piece = 0; piece + 1 < std::ssize(finer); ++piece) {
        result.cuts.push_back(cuts[part] + finer[piece + 1]);
        result.parents.emplace_back(part, piece);
      }
    }
    return result;
  }

  template <class Owner>
  static Layout build(Order order, std::array<Cuts, 3> cuts, std::int64_t replicas, Owner owner) {
    Layout layout{order, std::move(cuts), static_cast<int>(replicas), {}};
    for (int cell = 0; cell < layout.cells(); ++cell) {
      for (std::int64_t replica = 0; replica < replicas; ++replica)
        layout.owners.push_back(owner(layout.position(cell), replica));
    }
    return layout;
  }

  /// The tiles that share a left operand are neighbours, since it arrives in the most pieces.
  Tile tile(std::int64_t batch, std::int64_t row, std::int64_t inner, std::int64_t column) const {
    return static_cast<Tile>(((batch * grid_.rows + row) * grid_.inner + inner) * grid_.columns +
                             column);
  }

  GemmGrid grid_;
  Cuts batch_, rows_, inner_, columns_;
};

/// `x` with the batch axes of `result`.
Source with_batch(Planner& planner, const Source& x, Shape result) {
  std::copy(x.shape.end() - 2, x.shape.end(), result.end() - 2);
  return planner.expand(x, result);
}

Source swap_last_axes(Planner& planner, const Source& x) {
  Strided map{x.shape, dense_strides(x.shape)};
  std::swap(map.shape.back(), map.shape[map.shape.size() - 2]);
  std::swap(map.strides.back(), map.strides[map.strides.size() - 2]);
  return planner.remap(x, map);
}

Source multiply(Planner& planner, const Source& left, const Source& right, int halvings);

/// Two products, one after the other, on halves of the rows or of the columns.
Source multiply_in_halves(Planner& planner, const Source& left, const Source& right, bool by_rows,
                          int halvings) {
  const Source& whole = by_rows ? left : right;
  const int from_end = by_rows ? 2 : 1;
  const int axis = static_cast<int>(whole.shape.size()) - from_end;
  const Cuts cuts = even_cuts(whole.shape[axis], 2, by_rows ? 1 : kPanelColumns);
  std::vector<Source> results;
  for (std::size_t i = 0; i + 1 < cuts.size(); ++i) {
    const Source half =
        planner.remap(whole, sliced(whole.shape, axis, cuts[i], cuts[i + 1] - cuts[i]));
    results.push_back(
        multiply(planner, by_rows ? half : left, by_rows ? right : half, halvings + 1));
  }
  return planner.concatenate(results, static_cast<int>(results[0].shape.size()) - from_end);
}

Source multiply(Planner& planner, const Source& left, const Source& right, int halvings) {
  const Shape result = graph::product_shape(left.shape, right.shape);
  const DType dtype = planner.precision();
  GemmShape shape{1, 0, left.shape.back(), result.back()};
  // One right operand for the whole batch makes it a single taller product.
  const bool shared_right = right.count() == shape.inner * shape.columns;
  if (!shared_right) shape.batch = element_count(std::span(result).first(result.size() - 2));
  shape.rows = element_count(result) / shape.columns / shape.batch;

  const GemmGrid grid = choose_grid(shape, dtype, planner.tiles(), planner.scratch_bytes());
  if (grid.bytes > planner.scratch_bytes() && halvings < planner.most_halvings()) {
    return multiply_in_halves(planner, left, right, shape.rows > shape.columns, halvings);
  }
  const GridLayouts layouts(shape, grid, dtype);
  // The right operand goes first: it is the one that may need a phase of its own to be transposed.
  const ValueId b = planner.place(
      swap_last_axes(planner, shared_right ? right : with_batch(planner, right, result)),
      layouts.right());
  const ValueId a = planner.place(with_batch(planner, left, result), layouts.left());
  const ValueId partials =
      planner.add_value(layouts.partials(), dtype, grid.inner > 1 ? "partial sums" : nullptr);
  planner.compute({{.kernel = Kernel::kGemm, .dtype = dtype, .operands = {kFull, kFull, kFull}},
                   {partials, a, b}});
  if (grid.inner == 1) return planner.stored(partials, result);

  const Shape by_part{grid.inner, shape.batch, shape.rows * shape.columns};
  const Source by_batch =
      planner.remap(planner.stored(partials, by_part), transposed(by_part, {1, 0, 2}));
  const ValueId stack = planner.add_value(layouts.sums(grid.inner), dtype, "partial sums to add");
  planner.convert(by_batch.reshaped({by_batch.count()}), stack);
  const ValueId sum = planner.add_value(layouts.sums(1), dtype);
  planner.compute(
      {{.kernel = Kernel::kSum, .dtype = dtype, .operands = {kFull, kFull}}, {sum, stack}});
  return planner.stored(sum, result);
}

}  // namespace

Source plan_matmul(Planner& planner, const Source& left, const Source& right) {
  return multiply(planner, left, right, 0);
}

}  // namespace tw::ipu::mid
