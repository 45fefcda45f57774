// Operators that work along chosen axes. The graph's own take the last axis only.

#include <limits>
#include <set>

#include "import/onnx/term.h"
#include "support/error.h"

namespace tw::onnx {
namespace {

using enum Function;
using OnRows = std::function<Term(Term)>;

/// With no axes, each element is a row of its own.
Term reduce_over(Term x, const std::set<int>& axes, bool keeps, const OnRows& reduce) {
  const Dims shape = x.dims();
  Shape order;
  Dims result;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!axes.contains(axis)) order.push_back(axis);
    if (!axes.contains(axis) || keeps) result.push_back(axes.contains(axis) ? 1 : shape[axis]);
  }
  const int kept = static_cast<int>(order.size());
  order.insert(order.end(), axes.begin(), axes.end());
  return reduce(x.transpose(order).merged_from(kept)).reshape(result);
}

std::set<int> axes_of(const Shape& given, int rank) {
  std::set<int> axes;
  for (const auto axis : given) axes.insert(normalize_axis(axis, rank));
  return axes;
}

std::set<int> every_axis(Term x) {
  std::set<int> axes;
  for (int axis = 0; axis < x.rank(); ++axis) axes.insert(axis);
  return axes;
}

Converter reduction(const OnRows& reduce) {
  return formula([=](Term x, const NodeView& node) {
    std::set<int> axes = axes_of(node.ints_from("axes", 1), x.rank());
    if (axes.empty() && !node.flag("noop_with_empty_axes")) axes = every_axis(x);
    return reduce_over(x, axes, node.flag("keepdims", true), reduce);
  });
}

/// The squares of integers overflow long before their norm does, and their logarithm is no integer.
OnRows in_floats(const OnRows& reduce) {
  return
      [=](Term x) { return reduce(is_float(x.dtype()) ? x : x.cast(DType::kF64)).cast(x.dtype()); };
}

Term least(Term x) {
  // It reverses the order, and cannot overflow.
  const auto mirrored = [](Term y) {
    return is_float(y.dtype()) ? -y : y.dtype() == DType::kBool ? !y : y.apply(kBitXor, -1);
  };
  return mirrored(mirrored(x).max());
}

Term product(Term x) {
  const int last = x.rank() - 1;
  Dims shape = x.dims();
  std::int64_t width = std::exchange(shape.back(), 1).pinned();
  std::optional<Term> odd_ones;
  for (; width > 1; width /= 2) {
    if (width % 2 != 0)
      odd_ones = odd_ones ? *odd_ones * x.slice(last, width - 1, 1) : x.slice(last, width - 1, 1);
    x = x.slice(last, 0, width / 2) * x.slice(last, width / 2, width / 2);
  }
  return width == 0 ? x.with(1).expand(shape) : odd_ones ? x * *odd_ones : x;
}

Term log_sum_exp(Term x) {
  const Term largest = x.max();
  const Term shift =
      (largest.apply(kAbs) < std::numeric_limits<double>::infinity()).choose(largest, x.with(0));
  return (x - shift).apply(kExp).sum().apply(kLog) + shift;
}

Term mean_variance_norm(Term x, const NodeView& node) {
  std::set<int> axes = axes_of(node.integers("axes", {0, 2, 3}), x.rank());
  if (axes.empty()) axes = every_axis(x);
  const Term centred = x - reduce_over(x, axes, true, &Term::mean);
  const Term deviation = reduce_over(centred * centred, axes, true, &Term::mean).apply(kSqrt);
  return centred / (deviation + node.real("epsilon", 1e-9F));
}

/// Before opset 13 a row is all axes from the given one on.
Term like_softmax(Term x, const NodeView& node, const OnRows& on_rows) {
  const int last = x.rank() - 1;
  const int axis = normalize_axis(node.integer("axis", node.opset() < 13 ? 1 : -1), last + 1);
  if (node.opset() < 13) return on_rows(x.merged_from(axis)).reshape(x.dims());
  return on_rows(x.swap(axis, last)).swap(axis, last);
}

Results softmax(Builder& b, const NodeView& node) {
  return {like_softmax({b, node.input(0)}, node,
                       [&](Term x) { return x.with(b.add(graph::Softmax{}, {x})); })};
}

Results hardmax(Builder& b, const NodeView& node) {
  return {like_softmax({b, node.input(0)}, node, [&](Term x) {
    return count_up(b, x.dims().back()).equals(b.add(graph::Sort{1, true}, {x})).cast(x.dtype());
  })};
}

Converter place_of_extreme(bool largest) {
  return [=](Builder& b, const NodeView& node) -> Results {
    const Term x(b, node.input(0));
    const auto place = [&](Term rows) {
      const auto first_in = [&](Term y) { return y.with(b.add(graph::Sort{1, largest}, {y})); };
      if (!node.flag("select_last_index")) return first_in(rows);
      return size_as(b, rows.dims().back() - 1) - first_in(rows.reversed(rows.rank() - 1));
    };
    return {reduce_over(x, axes_of({node.integer("axis", 0)}, x.rank()),
                        node.flag("keepdims", true), place)};
  };
}

Results top_k(Builder& b, const NodeView& node) {
  const int last = b.rank(node.input(0)) - 1;
  const int axis = normalize_axis(node.integer("axis", -1), last + 1);
  const Term rows = Term(b, node.input(0)).swap(axis, last);
  const std::int64_t count = node.has_input(1) ? node.size(1).pinned() : node.integer("k");
  const Term places(b, b.add(graph::Sort{count, node.flag("largest", true)}, {rows}));
  return {rows.pick(last, places).swap(axis, last), places.swap(axis, last)};
}

/// `scan` is inclusive, and `unit` is what an exclusive one starts from.
Term accumulate(Builder& b, const NodeView& node, double unit, const OnRows& scan) {
  const int last = b.rank(node.input(0)) - 1;
  const int axis = normalize_axis(node.size(1).pinned(), last + 1);
  Term x = Term(b, node.input(0)).swap(axis, last);
  const Dim width = x.dims().back();
  if (width == 0) return x.with(node.input(0));
  const auto oriented = [&](Term y) { return node.flag("reverse") ? y.reversed(last) : y; };
  x = scan(oriented(x));
  if (node.flag("exclusive"))
    x = x.with(padded(b, x.slice(last, 0, width - 1), last, 1, 0, x.with(unit)));
  return oriented(x).swap(axis, last);
}

Results cumulative_sum(Builder& b, const NodeView& node) {
  return {accumulate(b, node, 0, [&](Term x) { return x.with(b.add(graph::CumSum{}, {x})); })};
}

/// An inclusive scan of each row, in as many steps as its width has bits.
Term scan_by_doubling(Builder& b, Term x, double unit,
                      const std::function<Term(Term, Term)>& join) {
  const int last = x.rank() - 1;
  const Dim width = x.dims().back();
  for (std::int64_t done = 1; width > done; done *= 2)
    x = join(x, x.with(padded(b, x.slice(last, 0, width - done), last, done, 0, x.with(unit))));
  return x;
}

Results cumulative_product(Builder& b, const NodeView& node) {
  return {accumulate(b, node, 1, [&](Term x) {
    return scan_by_doubling(b, x, 1, [](Term left, Term right) { return left * right; });
  })};
}

Results log_cumulative_sum_exp(Builder& b, const NodeView& node) {
  const Term x(b, node.input(0));
  const int last = x.rank() - 1;
  const int axis = normalize_axis(node.integer("axis", 0), x.rank());
  const auto join = [](Term left, Term right) {
    // Equal infinities have no difference.
    const Term gap = left.equals(right).choose(left.with(0), (left - right).apply(kAbs));
    return left.apply(kMax, right) + (-gap).apply(kExp).apply(kLog1p);
  };
  const Term rows = x.swap(axis, last).cast(is_half(x.dtype()) ? DType::kF32 : x.dtype());
  return {scan_by_doubling(b, rows, -std::numeric_limits<double>::infinity(), join)
              .cast(x.dtype())
              .swap(axis, last)};
}

}  // namespace

/// The largest terms of the sum are each 1. Leaving one out keeps the digits of a tiny rest.
Term log_softmax(Term x) {
  const Term below = x - x.max();
  const Term ones = below.equals(0).cast(x.dtype());
  return below - ((below.apply(kExp) - ones).sum() + (ones.sum() - 1)).apply(kLog1p);
}

void add_axis_converters(Converters& table) {
  table.insert({
      {"ReduceSum", reduction(&Term::sum)},
      {"ReduceMean", reduction(&Term::mean)},
      {"ReduceMax", reduction(&Term::max)},
      {"ReduceMin", reduction(least)},
      {"ReduceProd", reduction(product)},
      {"ReduceL1", reduction([](Term x) { return x.apply(kAbs).sum(); })},
      {"ReduceL2", reduction(in_floats([](Term x) { return (x * x).sum().apply(kSqrt); }))},
      {"ReduceSumSquare", reduction([](Term x) { return (x * x).sum(); })},
      {"ReduceLogSum", reduction(in_floats([](Term x) { return x.sum().apply(kLog); }))},
      {"ReduceLogSumExp", reduction(in_floats(log_sum_exp))},
      {"MeanVarianceNormalization", formula(mean_variance_norm)},
      {"Softmax", softmax},
      {"Hardmax", hardmax},
      {"ArgMax", place_of_extreme(true)},
      {"ArgMin", place_of_extreme(false)},
      {"TopK", top_k},
      {"CumSum", cumulative_sum},
      {"CumProd", cumulative_product},
      {"LogCumSumExp", log_cumulative_sum_exp},
  });
  table["LogSoftmax"] =
      formula([](Term x, const NodeView& node) { return like_softmax(x, node, log_softmax); });
}

}  // namespace tw::onnx
