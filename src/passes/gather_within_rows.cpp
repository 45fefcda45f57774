#include "passes/gather_within_rows.h"

#include <algorithm>
#include <numeric>

namespace tw::passes {
namespace {

using GatherForm = graph::Gather::Form;

/// A longer row is searched in pieces. In float32 this is an eighth of an IPU tile.
constexpr std::int64_t kLongestPickedRow = 1 << 14;

/// 0, 1, 2... in `shape`.
ValueId numbering(Builder& b, const Shape& shape) {
  Shape numbers(element_count(shape));
  std::iota(numbers.begin(), numbers.end(), 0);
  return b.constant(Tensor::from({DType::kI64, shape}, numbers));
}

/// `positions` is one list for all rows, or has a row for each.
ValueId pick(Builder& b, ValueId rows, ValueId positions) {
  using enum Function;
  const int last = b.rank(rows) - 1;
  const graph::Gather op{b.rank(positions) == 1 ? GatherForm::kSlices : GatherForm::kElements,
                         last};
  const std::int64_t width = b.shape(rows).back();
  if (width <= kLongestPickedRow) return b.add(op, {rows, positions});
  std::optional<ValueId> picked;
  for (std::int64_t first = 0; first < width; first += kLongestPickedRow) {
    const std::int64_t count = std::min(kLongestPickedRow, width - first);
    const auto number = [&](std::int64_t n) { return b.scalar(static_cast<double>(n), positions); };
    const ValueId offsets = b.apply(kSub, {positions, number(first)});
    const ValueId inside = b.apply(kMin, {b.apply(kMax, {offsets, number(0)}), number(count - 1)});
    const ValueId here = b.add(op, {b.slice(rows, last, first, count), inside});
    picked = picked ? b.apply(kWhere, {b.apply(kEqual, {offsets, inside}), here, *picked}) : here;
  }
  return picked.value();
}

ValueId pick_elements(Builder& b, int axis, ValueId data, ValueId indices) {
  const int last = b.rank(data) - 1;
  for (int other = 0; other <= last; ++other) {
    if (other != axis) data = b.slice(data, other, 0, b.shape(indices)[other]);
  }
  const ValueId positions =
      b.add(graph::Gather{GatherForm::kSlices, 0}, {numbering(b, {b.shape(data)[axis]}), indices});
  return b.swap_axes(pick(b, b.swap_axes(data, axis, last), b.swap_axes(positions, axis, last)),
                     axis, last);
}

}  // namespace

ValueId gather_within_rows(Builder& b, const graph::Gather& op, ValueId data, ValueId indices,
                           const Shape& result) {
  if (op.form == GatherForm::kElements) return pick_elements(b, op.axis, data, indices);
  const bool tuples = op.form == GatherForm::kTuples;
  const Shape shape = b.shape(data);
  const auto first = shape.begin() + op.axis;
  const auto end = first + (tuples ? b.shape(indices).back() : 1);
  const std::int64_t outer = element_count(std::span(shape.begin(), first));
  const std::int64_t choices = element_count(std::span(first, end));
  const std::int64_t inner = element_count(std::span(end, shape.end()));

  ValueId numbers = numbering(b, {first, end});
  if (tuples) numbers = b.expand(numbers, {shape.begin(), end});
  ValueId positions = b.add(graph::Gather{op.form, tuples ? op.axis : 0}, {numbers, indices});
  const std::int64_t count = element_count(result) / outer / inner;
  positions = tuples && outer > 1
                  ? b.expand(b.reshape(positions, {outer, 1, count}), {outer, inner, count})
                  : b.reshape(positions, {count});
  const ValueId rows = b.swap_axes(b.reshape(data, {outer, choices, inner}), 1, 2);
  return b.reshape(b.swap_axes(pick(b, rows, positions), 1, 2), result);
}

}  // namespace tw::passes
