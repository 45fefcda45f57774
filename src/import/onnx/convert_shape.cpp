#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>

#include "import/onnx/converters.h"
#include "support/error.h"
#include "support/shown.h"

namespace tw::onnx {
namespace {

using graph::Gather;
using graph::product;
using Rule = graph::Generate::Rule;

/// Counts a negative position from the end, then clamps it.
Dim clamp_position(const Dim& at, const Dim& size, const Dim& low, const Dim& high) {
  return std::max(low, std::min(at < 0 ? at + size : at, high));
}

Dim divided_up(const Dim& whole, std::int64_t part) { return (whole + (part - 1)) / part; }

Results constant(Builder& b, const NodeView& node) {
  require(node.attribute_count() == 1, "it has {} values, but must have one",
          node.attribute_count());
  if (const auto* value = node.attribute("value")) return {b.constant(node.tensor(*value))};
  if (const auto* value = node.attribute("value_float")) {
    return {b.constant(Tensor::filled({DType::kF32, {}}, value->f()))};
  }
  if (const auto* value = node.attribute("value_floats")) {
    return {b.constant(
        vector_of(DType::kF32, std::vector(value->floats().begin(), value->floats().end())))};
  }
  if (const auto* value = node.attribute("value_int")) {
    return {b.constant(Tensor::from({DType::kI64, {}}, Shape{value->i()}))};
  }
  require(node.attribute("value_ints") != nullptr, "only dense numeric constants are supported");
  return {b.constant(vector_of(DType::kI64, node.integers("value_ints")))};
}

Results constant_of_shape(Builder& b, const NodeView& node) {
  const auto* value = node.attribute("value");
  const ValueId fill = b.reshape(b.constant(value ? node.tensor(*value) : Tensor()), {});
  return {b.expand(fill, node.sizes(0))};
}

std::int64_t steps_between(double start, double limit, double delta) {
  return std::max<std::int64_t>(0, convert<std::int64_t>(std::ceil((limit - start) / delta)));
}

/// Unsigned, since the distance between two int64 values need not be one.
std::int64_t steps_between(std::int64_t start, std::int64_t limit, std::int64_t delta) {
  if (delta > 0 ? limit <= start : limit >= start) return 0;
  const std::uint64_t sign = delta > 0 ? 1 : -1;
  const std::uint64_t distance = sign * limit - sign * start;
  return static_cast<std::int64_t>(
      std::min<std::uint64_t>((distance - 1) / (sign * delta), kMaxElements) + 1);
}

template <class T>
Tensor range_as(const NodeView& node, DType dtype) {
  const auto scalar = [&](int index) {
    require(node.constant(index).count() == 1, "input {} is not a scalar", index);
    return node.constant(index).to<T>()[0];
  };
  const T start = scalar(0);
  const T delta = scalar(2);
  require(delta != 0, "the step is zero");
  const Shape shape{steps_between(start, scalar(1), delta)};
  node.reserve(shape);
  std::vector<T> values(element_count(shape));
  for (std::uint64_t i = 0; i < values.size(); ++i) values[i] = static_cast<T>(start + i * delta);
  return vector_of(dtype, values);
}

Results range(Builder& b, const NodeView& node) {
  const DType dtype = b.dtype(node.input(0));
  if (!is_float(dtype)) {
    const Dims start = node.sizes(0);
    const Dims limit = node.sizes(1);
    const Shape delta = node.constant_ints(2);
    const auto is_small = [](const Dim& x) { return x >= -kMaxElements && x <= kMaxElements; };
    if ((!start.is_fixed() || !limit.is_fixed()) && start.size() == 1 && limit.size() == 1 &&
        delta.size() == 1 && delta[0] != 0 && is_small(start[0]) && is_small(limit[0]) &&
        is_small(delta[0])) {
      const Dim distance = delta[0] > 0 ? limit[0] - start[0] : start[0] - limit[0];
      const Dim count = divided_up(std::max<Dim>(distance, 0), std::abs(delta[0]));
      return {b.generate(Rule::kRange, dtype, {count}, {start[0], delta[0]})};
    }
  }
  return {b.constant(is_float(dtype) ? range_as<double>(node, dtype)
                                     : range_as<std::int64_t>(node, dtype))};
}

Results shape(Builder& b, const NodeView& node) {
  const Dims all = b.dims(node.input(0));
  const std::int64_t rank = std::ssize(all);
  const std::int64_t start = clamp_position(node.integer("start", 0), rank, 0, rank).pinned();
  const std::int64_t end = clamp_position(node.integer("end", rank), rank, start, rank).pinned();
  return {b.generate(Rule::kListed, DType::kI64, {end - start},
                     Dims(all.begin() + start, all.begin() + end))};
}

Results reshape(Builder& b, const NodeView& node) {
  const Dims from = b.dims(node.input(0));
  const Dims given = node.sizes(1);
  Dims to = given;
  for (std::size_t i = 0; i < to.size(); ++i) {
    if (to[i] != 0 || node.integer("allowzero", 0) != 0) continue;
    require(i < from.size(), "{} has no axis {} for a 0 to copy", shown(from.example()), i);
    to[i] = from[i];
  }
  if (const auto open = std::find(to.begin(), to.end(), -1); open != to.end()) {
    *open = 1;
    const std::int64_t known = element_count(to.example());
    require(known > 0 && element_count(from.example()) % known == 0, "cannot reshape {} to {}",
            shown(from.example()), shown(given.example()));
    *open = product(from) / product(to);
  }
  return {b.reshape(node.input(0), to)};
}

Results flatten(Builder& b, const NodeView& node) {
  const Dims from = b.dims(node.input(0));
  const int rank = b.rank(node.input(0));
  const std::int64_t given = node.integer("axis", 1);
  const int axis = given == rank ? rank : normalize_axis(given, rank);
  return {b.reshape(node.input(0), {product(std::span(from).first(axis)),
                                    product(std::span(from).subspan(axis))})};
}

Results squeeze(Builder& b, const NodeView& node) {
  const Dims from = b.dims(node.input(0));
  std::set<int> axes;
  for (const auto axis : node.ints_from("axes", 1))
    axes.insert(normalize_axis(axis, b.rank(node.input(0))));
  Dims to;
  for (int axis = 0; axis < std::ssize(from); ++axis) {
    require(!axes.contains(axis) || from[axis] == 1, "axis {} of {} is not 1", axis,
            shown(from.example()));
    if (axes.empty() ? from[axis] != 1 : !axes.contains(axis)) to.push_back(from[axis]);
  }
  return {b.reshape(node.input(0), to)};
}

Results unsqueeze(Builder& b, const NodeView& node) {
  Dims to = b.dims(node.input(0));
  const Shape given = node.ints_from("axes", 1);
  std::set<int> axes;
  for (const auto axis : given)
    axes.insert(normalize_axis(axis, static_cast<int>(to.size() + given.size())));
  require(axes.size() == given.size(), "axes {} repeat", shown(given));
  for (const int axis : axes) to.insert(to.begin() + axis, 1);
  return {b.reshape(node.input(0), to)};
}

Results transpose(Builder& b, const NodeView& node) {
  Shape reversed(b.rank(node.input(0)));
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return {b.transpose(node.input(0), node.integers("perm", reversed))};
}

Results slice(Builder& b, const NodeView& node) {
  ValueId x = node.input(0);
  const Dims starts = node.has_input(1) ? node.sizes(1) : node.integers("starts");
  const Dims ends = node.has_input(2) ? node.sizes(2) : node.integers("ends");
  Shape axes(starts.size());
  std::iota(axes.begin(), axes.end(), 0);
  axes = node.has_input(3) ? node.constant_ints(3) : node.integers("axes", axes);
  const Shape steps = node.has_input(4) ? node.constant_ints(4) : Shape(starts.size(), 1);
  require(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "starts, ends, axes and steps differ in length");
  std::set<int> seen;
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const int axis = normalize_axis(axes[i], b.rank(x));
    require(seen.insert(axis).second, "axes {} repeat", shown(axes));
    const Dim size = b.dims(x)[axis];
    const std::int64_t step = std::clamp(steps[i], -kMaxElements, kMaxElements);
    require(step != 0, "a step is zero");
    const Dim last = step > 0 ? size : size - 1;
    const Dim start = clamp_position(starts[i], size, 0, last);
    // To ONNX Runtime the largest integer means "as far as it goes", in either direction.
    const bool open = ends[i] == std::numeric_limits<std::int64_t>::max() ||
                      ends[i] == std::numeric_limits<std::int32_t>::max();
    const Dim end = open && step < 0 ? -1 : clamp_position(ends[i], size, step > 0 ? 0 : -1, last);
    const Dim distance = std::clamp<Dim>(step > 0 ? end - start : start - end, 0, size);
    x = b.slice(x, axis, start, divided_up(distance, std::abs(step)), step);
  }
  return {x};
}

Results split(Builder& b, const NodeView& node) {
  const ValueId x = node.input(0);
  const int axis = normalize_axis(node.integer("axis", 0), b.rank(x));
  const Dim size = b.dims(x)[axis];
  Dims sizes = node.has_input(1) ? node.sizes(1) : node.integers("split");
  const std::int64_t count = node.output_count();
  const bool counted = node.attribute("num_outputs") != nullptr;
  require(!counted || sizes.empty(), "it has both sizes and num_outputs");
  const std::int64_t wanted =
      sizes.empty() ? node.integer("num_outputs", count) : std::ssize(sizes);
  require(wanted == count, "it makes {} parts, but has {} outputs", wanted, count);
  if (sizes.empty()) {
    require(counted || size % count == 0, "{} cannot be split evenly in {}", size.example(), count);
    const Dim each = counted ? divided_up(size, count) : size / count;
    for (Dim left = size; std::ssize(sizes) < count;)
      left = left - sizes.emplace_back(std::min(left, each));
  }
  Results parts;
  Dim start = 0;
  for (const Dim& extent : sizes) {
    if (extent < 0 || extent > size - start) break;
    parts.push_back(b.slice(x, axis, start, extent));
    start = start + extent;
  }
  require(start == size && parts.size() == sizes.size(), "sizes {} do not add up to {}",
          shown(sizes.example()), size.example());
  return parts;
}

Results concat(Builder& b, const NodeView& node) {
  return {b.add(graph::Concat{normalize_axis(node.integer("axis"), b.rank(node.input(0)))},
                node.inputs())};
}

Results expand(Builder& b, const NodeView& node) {
  return {b.expand(node.input(0), broadcast_dims(b.dims(node.input(0)), node.sizes(1)))};
}

Results tile(Builder& b, const NodeView& node) {
  ValueId x = node.input(0);
  const Dims repeats = node.sizes(1);
  require(std::ssize(repeats) == b.rank(x), "repeats {} do not suit {}", shown(repeats.example()),
          shown(b.graph().type(x).shape));
  for (int axis = 0; axis < b.rank(x); ++axis) {
    if (repeats[axis].is_fixed() && repeats[axis] == 1) continue;
    Dims shape = b.dims(x);
    const Dim outer = product(std::span(shape).first(axis));
    const Dim inner = product(std::span(shape).subspan(axis));
    x = b.strided(x, {outer, repeats[axis], inner}, {inner, 0, 1});
    shape[axis] = shape[axis] * repeats[axis];
    x = b.reshape(x, shape);
  }
  return {x};
}

Converter gather(Gather::Form form, const char* axis_attribute) {
  return [=](Builder& b, const NodeView& node) -> Results {
    require(node.integer("batch_dims", 0) >= 0, "batch_dims is negative");
    const int axis = normalize_axis(node.integer(axis_attribute, 0), b.rank(node.input(0)));
    return {b.add(Gather{form, axis}, node.inputs())};
  };
}

Results trilu(Builder& b, const NodeView& node) {
  const ValueId x = node.input(0);
  const Dims shape = b.dims(x);
  const Dim rows = shape[normalize_axis(-2, b.rank(x))];
  const Dims given = node.has_input(1) ? node.sizes(1) : Dims{0};
  require(given.size() == 1, "the diagonal is not a scalar");
  const Dim diagonal = std::clamp<Dim>(given[0], -kMaxElements, kMaxElements);
  const bool upper = node.integer("upper", 1) != 0;
  const ValueId below = b.generate(Rule::kTriangle, DType::kBool, {rows, shape.back()},
                                   {upper ? diagonal - 1 : diagonal});
  const ValueId zero = b.scalar(0, x);
  return {b.apply(Function::kWhere, {below, upper ? zero : x, upper ? x : zero})};
}

}  // namespace

void add_shape_converters(Converters& table) {
  table.insert({
      {"Constant", constant},
      {"ConstantOfShape", constant_of_shape},
      {"Range", range},
      {"Shape", shape},
      {"Reshape", reshape},
      {"Flatten", flatten},
      {"Squeeze", squeeze},
      {"Unsqueeze", unsqueeze},
      {"Transpose", transpose},
      {"Slice", slice},
      {"Split", split},
      {"Concat", concat},
      {"Expand", expand},
      {"Tile", tile},
      {"Trilu", trilu},
      {"Gather", gather(Gather::Form::kSlices, "axis")},
      {"GatherElements", gather(Gather::Form::kElements, "axis")},
      {"GatherND", gather(Gather::Form::kTuples, "batch_dims")},
  });
}

}  // namespace tw::onnx
