// Matrix products and attention.

#include <algorithm>

#include "graph/types.h"
#include "support/arithmetic.h"
#include "targets/cpu/operators.h"

namespace tw::cpu {
namespace {

using kernels::Activation;

Shape with_matrix(Shape stack, std::int64_t rows, std::int64_t columns) {
  stack[stack.size() - 2] = rows;
  stack.back() = columns;
  return stack;
}

Shape outer_axes(const Shape& stack) { return {stack.begin(), stack.end() - 2}; }

/// A view of a stack of matrices, spread over the outer axes of `stack`.
View over(const Shape& stack, const View& view) {
  return view.broadcast(with_matrix(stack, view.extent(-2), view.extent(-1)));
}

View part_of(const View& view, Box box, std::optional<Range> rows, std::optional<Range> columns) {
  box.push_back(rows.value_or(Range{0, view.extent(-2)}));
  box.push_back(columns.value_or(Range{0, view.extent(-1)}));
  return view.within(box);
}

/// One tile of a product. Whatever it lacks has the place of `out` among the views.
struct ProductTile {
  enum Operand : std::uint8_t { kOut, kLeft, kRight, kBias, kResidual };
  std::array<View, 5> views;
  const kernels::PackedMatrix* packed;
  std::int64_t first_column;
  Activation activation;

  bool has(Operand operand) const { return views[operand].buffer != views[kOut].buffer; }

  void operator()(const Frame& frame) const {
    for_each_matrix(views, [&](const auto& offsets) {
      const auto matrix = [&](Operand operand) {
        return has(operand) ? frame.matrix(views[operand], offsets[operand]) : kernels::Matrix{};
      };
      kernels::linear({.rows = views[kOut].extent(-2),
                       .inner = views[kLeft].extent(-1),
                       .columns = views[kOut].extent(-1),
                       .left = matrix(kLeft),
                       .right = matrix(kRight),
                       .packed = packed,
                       .first_packed_column = first_column,
                       .bias = matrix(kBias).data,
                       .activation = activation,
                       .residual = matrix(kResidual),
                       .out = frame.matrix<float>(views[kOut], offsets[kOut])});
    });
  }
};

/// Some queries of some heads.
struct AttentionTile {
  enum Operand : std::uint8_t { kOut, kQuery, kKey, kValue, kMask, kKeep };
  std::array<View, 6> views;
  graph::Attention op;
  bool keeps_all;

  void operator()(const Frame& frame) const {
    for_each_matrix(views, [&](const auto& offsets) {
      const auto matrix = [&](Operand operand) {
        return frame.matrix(views[operand], offsets[operand]);
      };
      kernels::attend({.queries = views[kQuery].extent(-2),
                       .keys = views[kKey].extent(-2),
                       .size = views[kKey].extent(-1),
                       .value_size = views[kValue].extent(-1),
                       .scale = op.scale,
                       .guarded = op.guarded,
                       .query = matrix(kQuery),
                       .key = matrix(kKey),
                       .value = matrix(kValue),
                       .mask = matrix(kMask),
                       .keep = keeps_all ? kernels::Matrix{} : matrix(kKeep),
                       .out = frame.matrix<float>(views[kOut], offsets[kOut])});
    });
  }
};

/// The kernel reads a mask along the queries. Layers that share a mask share this copy of it.
View mask_by_query(Emitter& emitter, const View& mask, const Shape& scores) {
  View distinct = mask.broadcast(scores).transposed();
  if (distinct.stride(-1) == 0) return emitter.as(DType::kF32, distinct).transposed();
  for (int axis = 0; axis < distinct.rank(); ++axis) {
    if (distinct.stride(axis) == 0) distinct.layout.shape[axis] = 1;
  }
  return emitter.with_dense_rows(distinct).transposed().broadcast(scores);
}

}  // namespace

Product::Product(View left, View right, graph::Origin origin)
    : left_(std::move(left)),
      right_(std::move(right)),
      origin_(std::move(origin)),
      shape_(graph::product_shape(left_.shape(), right_.shape())) {}

bool Product::is_flat() const { return right_.count() == right_.extent(-2) * right_.extent(-1); }

bool Product::try_reshape(const Shape& shape) {
  if (!is_flat() || shape.empty() || shape.back() != shape_.back()) return false;
  shape_ = shape;
  return true;
}

bool Product::try_add(const View& other) {
  if (!is_flat() || residual_ || broadcast(shape_, other.shape()) != shape_) return false;
  const std::int64_t columns = shape_.back();
  auto rows = other.broadcast(shape_).reshaped({element_count(shape_) / columns, columns});
  if (!rows || !rows->has_dense_rows()) return false;
  const bool first = !bias_ && activation_ == Activation::kNone;
  (first && other.count() == columns ? bias_ : residual_) = std::move(rows);
  return true;
}

bool Product::try_activate(Activation activation) {
  if (residual_ || activation_ != Activation::kNone) return false;
  activation_ = activation;
  return true;
}

View Product::emit(Emitter& emitter) const {
  emitter.set_origin(origin_);
  const std::int64_t inner = left_.extent(-1);
  const std::int64_t columns = shape_.back();
  const Shape stack = is_flat() ? Shape{element_count(shape_) / columns, columns} : shape_;
  const auto floats = [&](const View& view) { return emitter.as(DType::kF32, view); };
  const View left =
      is_flat() ? emitter.reshaped(floats(left_), {stack[0], inner}) : over(stack, floats(left_));
  View right = is_flat() ? right_.reshaped({inner, columns}).value() : over(stack, right_);
  const auto* packed = is_flat() && emitter.is_constant(right) ? emitter.pack(right) : nullptr;
  if (packed == nullptr) right = floats(right);
  const View out = emitter.temporary({DType::kF32, stack});
  const View bias = bias_ ? floats(*bias_) : out;
  const View residual = residual_ ? floats(*residual_) : out;

  const Tiling& tiling = emitter.tiling();
  const std::int64_t all_rows = out.count() / columns;
  const std::vector<Box> groups = cut(outer_axes(stack), tiling.row_blocks(all_rows) * 2);
  const std::vector<Range> row_blocks =
      cut(out.extent(-2), ceil_div(tiling.row_blocks(all_rows), std::ssize(groups)));
  const std::int64_t blocks = std::ssize(groups) * std::ssize(row_blocks);
  const std::vector<Range> column_blocks =
      cut(columns, tiling.column_blocks(blocks, all_rows, inner, columns),
          kernels::panel_shape().width());
  for (const Box& group : groups) {
    for (const Range& rows : row_blocks) {
      for (const Range& part : column_blocks) {
        const View results = part_of(out, group, rows, part);
        const ProductTile tile{
            {results, part_of(left, group, rows, {}),
             packed != nullptr ? results : part_of(right, group, {}, part),
             part_of(bias, group, rows, part), part_of(residual, group, rows, part)},
            packed,
            part.first,
            activation_};
        Task task{"gemm", {}, results, tile};
        std::ranges::copy_if(tile.views, std::back_inserter(task.reads),
                             [&](const View& view) { return view.buffer != out.buffer; });
        if (packed != nullptr) task.weights = packed->panel(0, part.first);
        emitter.add(std::move(task));
      }
    }
  }
  return out.reshaped(shape_).value();
}

View emit_attention(Emitter& emitter, const graph::Attention& op, std::span<const View> operands) {
  const Shape stack = graph::product_shape(
      graph::product_shape(operands[0].shape(), operands[1].shape()), operands[2].shape());
  const View query = over(stack, emitter.as(DType::kF32, operands[0]));
  const View key = over(stack, emitter.as(DType::kF32, operands[1])).transposed();
  const View value = over(stack, emitter.as(DType::kF32, operands[2]));
  const std::int64_t queries = query.extent(-2);
  using enum graph::Attention::Operand;
  const Shape scores = with_matrix(stack, queries, key.extent(-2));
  const View mask = mask_by_query(
      emitter, operands.size() > kMask ? operands[kMask] : emitter.constant({}), scores);
  const bool keeps_all = operands.size() <= kKeep;
  const View keep = keeps_all ? mask : mask_by_query(emitter, operands[kKeep], scores);
  // Laid out as the queries are, so that joining the heads again moves nothing.
  View out = emitter.temporary({DType::kF32, stack}, axes_by_stride(query));

  const Tiling& tiling = emitter.tiling();
  const double work =
      static_cast<double>(query.count() + out.count()) * static_cast<double>(key.extent(-2));
  const std::vector<Range> row_blocks =
      cut(queries, tiling.row_blocks(queries), kernels::queries_at_once());
  const std::int64_t sequences = stack.size() > 3 ? stack[0] : 1;
  const std::int64_t groups =
      std::max(tiling.head_groups(std::ssize(row_blocks), work),
               tiling.row_blocks(sequences * queries) / std::ssize(row_blocks));
  for (const Range& rows : row_blocks) {
    for (const Box& heads : cut(outer_axes(stack), groups)) {
      const AttentionTile tile{
          {part_of(out, heads, rows, {}), part_of(query, heads, rows, {}), key.within(heads),
           value.within(heads), part_of(mask, heads, rows, {}), part_of(keep, heads, rows, {})},
          op,
          keeps_all};
      emitter.add({"attention",
                   {tile.views.begin() + 1, tile.views.end() - (keeps_all ? 1 : 0)},
                   tile.views[0],
                   tile});
    }
  }
  return out;
}

}  // namespace tw::cpu
