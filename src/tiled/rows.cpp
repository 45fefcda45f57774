// Pointwise operators, and those that work along a row.

#include <algorithm>

#include "tiled/operators.h"

namespace tw::tiled {
namespace {

/// Adds `work_on(rows)`, whose result has rows of `width`: as long as those of `x`, or one value.
template <class WorkOn>
View emit_on_rows(Emitter& emitter, const View& x, std::int64_t width, WorkOn work_on) {
  Shape shape = x.shape();
  shape.back() = width;
  View out = emitter.temporary({DType::kF32, shape});
  std::vector<View> merged = merge_axes({x, out.broadcast(x.shape())}, true);
  merged[1].layout.shape.back() = width;
  emitter.add(work_on(merged[0]), merged[1]);
  return out;
}

}  // namespace

View emit_pointwise(Emitter& emitter, Function function, std::span<const View> operands,
                    const Shape& shape) {
  // The result is laid out as its largest operand is, which then needs no transposing.
  const Shape order = axes_by_stride(std::ranges::max(operands, {}, &View::count).broadcast(shape));
  View out = emitter.temporary({DType::kF32, shape}, order);
  std::vector<View> views{out.permuted(order)};
  for (const View& operand : operands)
    views.push_back(emitter.as(DType::kF32, operand).broadcast(shape).permuted(order));
  std::vector<View> merged = coalesce_together(views, false);
  for (std::size_t i = 1; i < views.size(); ++i) {
    if (merged[i].stride(-1) != 0 && merged[i].stride(-1) != 1)
      views[i] = emitter.as_dense(DType::kF32, views[i]);
  }
  merged = merge_axes(std::move(views), false);
  emitter.add(Pointwise{{{{function, {merged.begin() + 1, merged.end()}}}}}, merged[0]);
  return out;
}

View emit_norm(Emitter& emitter, const graph::Norm& form, std::span<const View> operands) {
  const View x = emitter.with_dense_rows(operands[0]);
  const View gain = emitter.with_dense_rows(operands[1]);
  const View bias = emitter.with_dense_rows(operands[2]);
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

View emit_reduce(Emitter& emitter, Reduction reduction, const View& x) {
  return emit_on_rows(emitter, emitter.with_dense_rows(x), 1, [&](const View& rows) {
    return Reduce{reduction, rows};
  });
}

}  // namespace tw::tiled
