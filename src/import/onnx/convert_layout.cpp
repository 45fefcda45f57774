// Operators that pad, crop, rearrange or write by index.

#include <numeric>

#include "import/onnx/term.h"
#include "support/error.h"
#include "support/shown.h"

namespace tw::onnx {
namespace {

using enum Function;
using graph::Gather;

Shape all_axes(Term x) {
  Shape axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Term cropped(Term x, int axis, const Dim& before, const Dim& after) {
  const Dim left = x.dims()[axis] - before - after;
  require(left >= 0, "it removes more than all of axis {}", axis);
  return x.slice(axis, before, left);
}

/// Pads an axis with its own entries.
Term extended(Builder& b, Term x, int axis, const Dim& before, const Dim& after,
              const std::string& mode) {
  const Dim size = x.dims()[axis];
  if (before == 0 && after == 0) return x;
  require(size > 0, "an empty axis cannot be padded in mode '{}'", mode);
  const bool repeats_edge = mode == "edge" || size == 1;
  if (repeats_edge || (before < size && after < size)) {
    const auto side = [&](bool is_first, const Dim& width) {
      if (width == 0) return x.slice(axis, 0, 0);
      Dims shape = x.dims();
      shape[axis] = width;
      if (repeats_edge) return x.slice(axis, is_first ? 0 : size - 1, 1).expand(shape);
      if (mode == "wrap") return x.slice(axis, is_first ? size - width : 0, width);
      return x.slice(axis, is_first ? width : size - 2, width, -1);
    };
    return joined(b, axis, {side(true, before), x, side(false, after)});
  }
  // It goes round more than once.
  const Term period = size_as(b, mode == "wrap" ? size : 2 * (size - 1));
  Term places = (count_up(b, before + size + after) - size_as(b, before)).apply(kMod, period);
  if (mode == "reflect") places = places.apply(kMin, period - places);
  return x.with(b.add(Gather{Gather::Form::kSlices, axis}, {x, places}));
}

Results pad(Builder& b, const NodeView& node) {
  Term x(b, node.input(0));
  const std::string mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Dims pads = node.has_input(1) ? node.sizes(1) : node.integers("pads");
  const Shape axes = node.has_input(3) ? node.constant_ints(3) : all_axes(x);
  require(pads.size() == 2 * axes.size(), "pads {} do not suit {} axes", shown(pads.example()),
          axes.size());
  const Term value =
      node.has_input(2) ? x.with(node.input(2)).reshape({}) : x.with(node.real("value", 0));
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int axis = normalize_axis(axes[i], x.rank());
    const std::array given{pads[i], pads[axes.size() + i]};
    for (const Dim& width : given)
      require(width >= -kMaxElements && width <= kMaxElements, "a pad is out of range");
    const Dim before = std::max<Dim>(given[0], 0);
    const Dim after = std::max<Dim>(given[1], 0);
    const auto crop = [&](Term y) { return cropped(y, axis, before - given[0], after - given[1]); };
    x = mode == "constant" ? crop(x.with(padded(b, x, axis, before, after, value)))
                           : extended(b, crop(x), axis, before, after, mode);
  }
  return {x};
}

Results center_crop_pad(Builder& b, const NodeView& node) {
  Term x(b, node.input(0));
  const Dims sizes = node.sizes(1);
  const Shape axes = node.integers("axes", all_axes(x));
  require(sizes.size() == axes.size(), "{} sizes do not suit {} axes", sizes.size(), axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int axis = normalize_axis(axes[i], x.rank());
    require(sizes[i] >= 0, "a size is negative");
    const Dim more = sizes[i] - x.dims()[axis];
    x = more < 0 ? x.slice(axis, -more / 2, sizes[i])
                 : x.with(padded(b, x, axis, more / 2, more - more / 2, x.with(0)));
  }
  return {x};
}

std::int64_t block_size(Term x, const NodeView& node) {
  const std::int64_t size = node.integer("blocksize");
  require(x.rank() == 4, "its input has rank {}, but must have rank 4", x.rank());
  require(size > 0 && size <= kMaxElements, "blocksize is {}, which is out of range", size);
  return size;
}
bool has_depth_last(const NodeView& node) { return node.choice("mode", {"DCR", "CRD"}) == "DCR"; }

Term depth_to_space(Term x, const NodeView& node) {
  const std::int64_t k = block_size(x, node);
  const Dims s = x.dims();
  const Dim depth = s[1] / (k * k);
  const Term blocks =
      has_depth_last(node)
          ? x.reshape({s[0], k, k, depth, s[2], s[3]}).transpose({0, 3, 4, 1, 5, 2})
          : x.reshape({s[0], depth, k, k, s[2], s[3]}).transpose({0, 1, 4, 2, 5, 3});
  return blocks.reshape({s[0], depth, s[2] * k, s[3] * k});
}

Term space_to_depth(Term x, const NodeView& node) {
  const std::int64_t k = block_size(x, node);
  const Dims s = x.dims();
  return x.reshape({s[0], s[1], s[2] / k, k, s[3] / k, k})
      .transpose(has_depth_last(node) ? Shape{0, 3, 5, 1, 2, 4} : Shape{0, 1, 3, 5, 2, 4})
      .reshape({s[0], s[1] * k * k, s[2] / k, s[3] / k});
}

Results one_hot(Builder& b, const NodeView& node) {
  const Term values(b, node.input(2));
  require(values.dims() == Dims{2}, "it needs two values, for off and on");
  const Dim depth = node.size(1);
  require(depth > 0, "the depth is not positive");
  Term places = Term(b, node.input(0)).cast(DType::kI64);
  if (node.opset() >= 11) places = (places < 0).choose(places + size_as(b, depth), places);
  const int rank = places.rank() + 1;
  const int axis = normalize_axis(node.integer("axis", -1), rank);
  return {places.widened(axis)
              .equals(count_up(b, depth).along(axis, rank))
              .choose(values.at(0, 1), values.at(0, 0))};
}

Results eye_like(Builder& b, const NodeView& node) {
  const Dims shape = b.dims(node.input(0));
  require(shape.size() == 2, "its input is not a matrix");
  const Term diagonals = count_up(b, shape[1]) - count_up(b, shape[0]).widened(1);
  return {diagonals.equals(size_as(b, node.integer("k", 0)))
              .cast(node.dtype("dtype", b.dtype(node.input(0))))};
}

Results reverse_sequence(Builder& b, const NodeView& node) {
  const Term x(b, node.input(0));
  const std::int64_t time = node.integer("time_axis", 0);
  require(x.rank() >= 2 && (time == 0 || time == 1) && node.integer("batch_axis", 1) == 1 - time,
          "time and batch must be the first two axes");
  const int axis = static_cast<int>(time);
  const Term lengths = Term(b, node.input(1)).along(1 - axis, x.rank());
  const Term steps = count_up(b, x.dims()[axis]).along(axis, x.rank());
  return {x.pick(axis, (steps < lengths).choose(lengths - 1 - steps, steps).expand(x.dims()))};
}

/// Of each element and its updates. That of integers is rounded down.
ValueId scatter_mean(Builder& b, const NodeView& node, const Gather& places) {
  const Term data(b, node.input(0));
  require(data.dtype() != DType::kBool, "booleans have no mean");
  const DType wide = !is_float(data.dtype()) && data.dtype() != DType::kU64 ? DType::kI64
                     : is_half(data.dtype())                                ? DType::kF32
                                                                            : data.dtype();
  const Term start = data.cast(wide);
  const Term updates = data.with(node.input(2)).cast(wide);
  const auto added = [&](Term to, Term each) {
    return to.with(b.add(graph::Scatter{places, kAdd}, {to, node.input(1), each}));
  };
  const Term sums = added(start, updates);
  const Term counts =
      added(start.with(1).expand(start.dims()), start.with(1).expand(updates.dims()));
  return ((is_float(wide) ? sums : sums - sums.apply(kMod, counts)) / counts).cast(data.dtype());
}

Converter scatter(Gather::Form form) {
  return [=](Builder& b, const NodeView& node) -> Results {
    static const std::map<std::string, Function> functions{
        {"none", kWhere}, {"add", kAdd}, {"mul", kMul}, {"max", kMax}, {"min", kMin}};
    const Gather places{form, normalize_axis(node.integer("axis", 0), b.rank(node.input(0)))};
    const std::string reduction =
        node.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
    if (reduction == "mean") return {scatter_mean(b, node, places)};
    return {b.add(graph::Scatter{places, functions.at(reduction)}, node.inputs())};
  };
}

}  // namespace

void add_layout_converters(Converters& table) {
  table.insert({
      {"Pad", pad},
      {"CenterCropPad", center_crop_pad},
      {"DepthToSpace", formula(depth_to_space)},
      {"SpaceToDepth", formula(space_to_depth)},
      {"OneHot", one_hot},
      {"EyeLike", eye_like},
      {"ReverseSequence", reverse_sequence},
      {"Scatter", scatter(Gather::Form::kElements)},
      {"ScatterElements", scatter(Gather::Form::kElements)},
      {"ScatterND", scatter(Gather::Form::kTuples)},
  });
  table["Size"] = [](Builder& b, const NodeView& node) -> Results {
    return {size_as(b, graph::product(b.dims(node.input(0))))};
  };
}

}  // namespace tw::onnx
