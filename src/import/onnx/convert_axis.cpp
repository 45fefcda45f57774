// Operators that work along chosen axes. The graph's own take the last axis only.

#include <set>

#include "import/onnx/converters.h"
#include "support/error.h"
#include "support/shown.h"

namespace tw::onnx {
namespace {

using enum Function;

/// Merges `axis` and all after it into one.
ValueId merge_from(Builder& b, ValueId x, int axis) {
  Dims shape = b.dims(x);
  shape[axis] = graph::product(std::span(shape).subspan(axis));
  shape.resize(axis + 1);
  return b.reshape(x, shape);
}

ValueId reduce(Builder& b, const NodeView& node, Reduction reduction, ValueId x) {
  const Dims shape = b.dims(x);
  const int rank = b.rank(x);
  std::set<int> axes;
  for (const auto axis : node.ints_from("axes", 1)) axes.insert(normalize_axis(axis, rank));
  if (axes.empty() && node.integer("noop_with_empty_axes", 0) == 0) {
    for (int axis = 0; axis < rank; ++axis) axes.insert(axis);
  }
  if (axes.empty()) return x;
  Shape order;
  Dims result;
  for (int axis = 0; axis < rank; ++axis) {
    if (!axes.contains(axis)) {
      order.push_back(axis);
      result.push_back(shape[axis]);
    } else if (node.integer("keepdims", 1) != 0) {
      result.push_back(1);
    }
  }
  const int kept = static_cast<int>(order.size());
  order.insert(order.end(), axes.begin(), axes.end());
  return b.reshape(b.add(graph::Reduce{reduction}, {merge_from(b, b.transpose(x, order), kept)}),
                   result);
}

Converter reduction(Reduction kind) {
  return [=](Builder& b, const NodeView& node) -> Results {
    return {reduce(b, node, kind, node.input(0))};
  };
}

Results reduce_l2(Builder& b, const NodeView& node) {
  const DType dtype = b.dtype(node.input(0));
  // The squares of integers overflow long before their norm does.
  const ValueId x = b.add(graph::Cast{is_float(dtype) ? dtype : DType::kF64}, {node.input(0)});
  const ValueId sum = reduce(b, node, Reduction::kSum, b.apply(kMul, {x, x}));
  return {b.add(graph::Cast{dtype}, {b.apply(kSqrt, {sum})})};
}

Results softmax(Builder& b, const NodeView& node) {
  const ValueId x = node.input(0);
  const int last = b.rank(x) - 1;
  const int axis = normalize_axis(node.integer("axis", node.opset() < 13 ? 1 : -1), last + 1);
  if (node.opset() < 13)
    return {b.reshape(b.add(graph::Softmax{}, {merge_from(b, x, axis)}), b.dims(x))};
  return {b.swap_axes(b.add(graph::Softmax{}, {b.swap_axes(x, axis, last)}), axis, last)};
}

Results cumulative_sum(Builder& b, const NodeView& node) {
  const int last = b.rank(node.input(0)) - 1;
  const Shape given = node.constant_ints(1);
  require(given.size() == 1, "the axis is not a scalar");
  const int axis = normalize_axis(given[0], last + 1);
  ValueId x = b.swap_axes(node.input(0), axis, last);
  const Dim width = b.dims(x).back();
  if (width == 0) return {node.input(0)};
  const auto oriented = [&](ValueId v) {
    return node.integer("reverse", 0) != 0 ? b.slice(v, last, width - 1, width, -1) : v;
  };
  x = b.add(graph::CumSum{}, {oriented(x)});
  if (node.integer("exclusive", 0) != 0) {
    Dims column = b.dims(x);
    column.back() = 1;
    x = b.add(graph::Concat{last},
              {b.expand(b.scalar(0, x), column), b.slice(x, last, 0, width - 1)});
  }
  return {b.swap_axes(oriented(x), axis, last)};
}

/// Normalises `x` over the axes from `axis` on.
ValueId normalized(Builder& b, const graph::Norm& op, ValueId x, int axis, ValueId gain,
                   ValueId bias) {
  const Dims shape = b.dims(x);
  const Dims row(shape.begin() + axis, shape.end());
  for (const ValueId id : {gain, bias}) {
    require(broadcast_dims(shape, b.dims(id)) == shape,
            "a scale or bias of {} is larger than input {}", shown(b.graph().type(id).shape),
            shown(shape.example()));
  }
  const auto normalize = [&](ValueId row_gain, ValueId row_bias) {
    const auto as_row = [&](ValueId v) { return merge_from(b, b.expand(v, row), 0); };
    return b.reshape(b.add(op, {merge_from(b, x, axis), as_row(row_gain), as_row(row_bias)}),
                     shape);
  };
  if (std::max(b.rank(gain), b.rank(bias)) <= std::ssize(row) && b.dtype(gain) == b.dtype(x))
    return normalize(gain, bias);
  const ValueId normal = b.cast(normalize(b.scalar(1, x), b.scalar(0, x)), b.dtype(gain));
  return b.apply(kAdd, {b.apply(kMul, {normal, gain}), bias});
}

Results rms_norm(Builder& b, const NodeView& node) {
  const int axis = normalize_axis(node.integer("axis", -1), b.rank(node.input(0)));
  return {normalized(b, {node.real("epsilon", 1e-5F), false}, node.input(0), axis, node.input(1),
                     b.scalar(0, node.input(1)))};
}

Results layer_norm(Builder& b, const NodeView& node) {
  const int axis = normalize_axis(node.integer("axis", -1), b.rank(node.input(0)));
  const float epsilon = node.real("epsilon", 1e-5F);
  const ValueId bias = node.has_input(2) ? node.input(2) : b.scalar(0, node.input(0));
  Results results{normalized(b, {epsilon}, node.input(0), axis, node.input(1), bias)};
  if (node.output_count() == 1) return results;

  require(node.integer("stash_type", 1) == 1, "statistics are supported only in float32");
  Dims statistics = b.dims(node.input(0));
  std::fill(statistics.begin() + axis, statistics.end(), 1);
  const ValueId wide = b.cast(merge_from(b, node.input(0), axis), DType::kF32);
  const ValueId mean = b.add(graph::Reduce{Reduction::kMean}, {wide});
  const ValueId centred = b.apply(kSub, {wide, mean});
  const ValueId variance =
      b.add(graph::Reduce{Reduction::kMean}, {b.apply(kMul, {centred, centred})});
  const ValueId deviation = b.apply(kSqrt, {b.apply(kAdd, {variance, b.scalar(epsilon, wide)})});
  results.push_back(b.reshape(mean, statistics));
  results.push_back(b.reshape(b.apply(kDiv, {b.scalar(1, wide), deviation}), statistics));
  return results;
}

}  // namespace

void add_axis_converters(Converters& table) {
  table.insert({
      {"ReduceSum", reduction(Reduction::kSum)},
      {"ReduceMean", reduction(Reduction::kMean)},
      {"ReduceMax", reduction(Reduction::kMax)},
      {"ReduceL2", reduce_l2},
      {"Softmax", softmax},
      {"CumSum", cumulative_sum},
      {"LayerNormalization", layer_norm},
      {"RMSNormalization", rms_norm},
      {"SimplifiedLayerNormalization", rms_norm},
  });
}

}  // namespace tw::onnx
