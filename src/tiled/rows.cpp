// Pointwise operators, and those that work along a row.

#include <algorithm>

#include "support/error.h"
#include "tiled/operators.h"

namespace tw::tiled {
namespace {

/// Adds `work_on(rows)`, whose result has rows of `width`: at most as long as those of `x`.
template <class WorkOn>
View emit_on_rows(Emitter& emitter, const View& x, std::int64_t width, WorkOn work_on,
                  DType dtype = DType::kF32) {
  Shape shape = x.shape();
  shape.back() = width;
  View out = emitter.temporary({dtype, shape});
  View spread = out;
  spread.layout.shape.back() = x.extent(-1);
  std::vector<View> merged = merge_axes({x, spread}, true);
  merged[1].layout.shape.back() = width;
  emitter.add(work_on(merged[0]), merged[1]);
  return out;
}

/// Merges the axes that all views allow, and copies those that the kernel could not read.
void emit_pointwise(Emitter& emitter, Expression steps, const View& out) {
  std::vector<View*> operands;
  std::vector<View> views{out};
  for (Expression::Step& step : steps.steps) {
    for (Expression::Argument& argument : step.arguments) {
      if (View* view = std::get_if<View>(&argument)) views.push_back(*operands.emplace_back(view));
    }
  }
  std::vector<View> merged = merge_axes(views, false);
  bool has_copies = false;
  for (std::size_t i = 1; i < views.size(); ++i) {
    if (merged[i].stride(-1) == 0 || merged[i].has_dense_rows()) continue;
    views[i] = emitter.as_dense(DType::kF32, views[i]);
    has_copies = true;
  }
  if (has_copies) merged = merge_axes(std::move(views), false);
  for (std::size_t i = 0; i < operands.size(); ++i) *operands[i] = std::move(merged[i + 1]);
  emitter.add(Pointwise{std::move(steps)}, merged[0]);
}

/// Into how many equal blocks to split a long sum, so that threads share it. That follows from the
/// shape alone. `beside` sums lie in the same cache lines.
std::int64_t blocks_of_sum(std::int64_t terms, std::int64_t beside) {
  constexpr std::int64_t kFewestTerms = 32;
  constexpr std::int64_t kFewestValues = 1 << 14;
  constexpr std::int64_t kMostBlocks = 256;
  std::int64_t blocks =
      std::min({kMostBlocks, terms / kFewestTerms, terms * beside / kFewestValues});
  while (blocks > 1 && terms % blocks != 0) --blocks;
  return std::max<std::int64_t>(blocks, 1);
}

/// Reads x as it lies, if its rows or its columns are dense. The result keeps the order of its
/// axes.
View reduce_as_it_lies(Emitter& emitter, Reduction reduction, const View& x) {
  Shape shape = x.shape();
  shape.back() = 1;
  const Shape order = axes_by_stride({x.buffer, {shape, x.layout.strides}});
  View out = emitter.temporary({DType::kF32, shape}, order);
  std::vector<View> merged =
      merge_axes({x.permuted(order), out.broadcast(x.shape()).permuted(order)}, true);
  merged[1].layout.shape.back() = 1;
  if (!merged[0].has_dense_rows() && merged[0].stride(-2) != 1)
    merged[0] = emitter.with_dense_rows(merged[0]);
  emitter.add(Reduce{reduction, merged[0]}, merged[1]);
  return out;
}

}  // namespace

OpenOperator open_pointwise(Expression::Step step, const Shape& shape) {
  // The result is laid out as its largest operand is, which then needs no transposing.
  const View* largest = nullptr;
  for (const Expression::Argument& argument : step.arguments) {
    const View* view = std::get_if<View>(&argument);
    if (view != nullptr && (largest == nullptr || view->count() > largest->count())) largest = view;
  }
  invariant(largest != nullptr, "a pointwise operator has only numbers");
  const View spread = largest->broadcast(shape);
  const Shape order = axes_by_stride(spread);
  for (Expression::Argument& argument : step.arguments) {
    if (View* view = std::get_if<View>(&argument)) *view = view->broadcast(shape).permuted(order);
  }
  return {
      in_order(shape, order), spread.permuted(order).shape(), emit_pointwise, {{std::move(step)}}};
}

View emit_norm(Emitter& emitter, const graph::Norm& form, std::span<const View> operands) {
  const View x = emitter.with_dense_rows(operands[0]);
  // A group norm has one gain and one bias for a whole image, which are not worth spreading.
  const bool is_uniform =
      emitter.has_full_repertoire() && operands[1].stride(0) == 0 && operands[2].stride(0) == 0;
  const auto row = [&](const View& given) {
    return is_uniform ? emitter.as(DType::kF32, given) : emitter.with_dense_rows(given);
  };
  const View gain = row(operands[1]);
  const View bias = row(operands[2]);
  return emit_on_rows(emitter, x, x.extent(-1), [&](const View& rows) {
    return Norm{form, rows, gain, bias};
  });
}

View emit_softmax(Emitter& emitter, const View& x) {
  return emit_on_rows(emitter, emitter.with_dense_rows(x), x.extent(-1),
                      [](const View& rows) { return Softmax{rows}; });
}

View emit_byte_range(Emitter& emitter, const View& x) {
  const std::int64_t width = x.rank() > 0 ? x.extent(-1) : 1;
  const std::int64_t rows = x.count() / width;
  const View extremes = emitter.temporary({DType::kF32, {rows, 2}});
  emitter.add(Extremes{emitter.with_dense_rows(emitter.reshaped(x, {rows, width}))}, extremes);
  const View range = emitter.temporary({DType::kF32, {1, 2}});
  emitter.add(Extremes{extremes.reshaped({1, 2 * rows}).value(), true}, range);
  return range.reshaped({2}).value();
}

View emit_reduce(Emitter& emitter, Reduction reduction, const View& given) {
  if (!emitter.has_full_repertoire())
    return reduce_as_it_lies(emitter, reduction, emitter.with_dense_rows(given));
  const View x = emitter.as(DType::kF32, given);
  const std::int64_t terms = x.extent(-1);
  std::int64_t beside = 1;
  for (int axis = 0; axis + 1 < x.rank(); ++axis) {
    if (x.stride(axis) == 1) beside = x.extent(axis);
  }
  const std::int64_t blocks = x.rank() < kMaxRank ? blocks_of_sum(terms, beside) : 1;
  if (blocks == 1) return reduce_as_it_lies(emitter, reduction, x);
  Shape shape = x.shape();
  shape.back() = blocks;
  Shape split = shape;
  split.push_back(terms / blocks);
  const View partial = reduce_as_it_lies(emitter, reduction, emitter.reshaped(x, split));
  return reduce_as_it_lies(emitter, reduction, emitter.reshaped(partial, shape));
}

View emit_running_sum(Emitter& emitter, const View& x) {
  return emit_on_rows(emitter, emitter.with_dense_rows(x), x.extent(-1),
                      [](const View& rows) { return RunningSum{rows}; });
}

View emit_sort(Emitter& emitter, const graph::Sort& form, const View& x) {
  return emit_on_rows(
      emitter, emitter.with_dense_rows(x), form.count,
      [&](const View& rows) {
        return Sort{form, rows};
      },
      DType::kI64);
}

}  // namespace tw::tiled
