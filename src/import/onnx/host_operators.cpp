#include "import/onnx/host_operators.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "import/onnx/converters.h"
#include "reference/interpreter.h"
#include "support/error.h"
#include "support/memory.h"

namespace tw::onnx {
namespace {

Tensor list_of(const Shape& values) {
  return Tensor::from({DType::kI64, {std::ssize(values)}}, values);
}

Shape places_of_nonzero(const Tensor& x) {
  const Tensor flags = x.cast(DType::kBool);
  Shape places;
  for (std::int64_t i = 0; const std::uint8_t flag : flags.span<std::uint8_t>()) {
    if (flag != 0) places.push_back(i);
    ++i;
  }
  return places;
}

/// With no axis, a tensor is one list.
std::pair<Tensor, int> with_axis(const Attributes& node, const Tensor& x) {
  if (node.attribute("axis") == nullptr) return {x.reshaped({x.count()}), 0};
  return {x, normalize_axis(node.integer("axis"), x.type().rank())};
}

Tensor slices_at(const Tensor& x, int axis, const Shape& places) {
  return reference::evaluate(graph::Gather{graph::Gather::Form::kSlices, axis},
                             {{x, list_of(places)}});
}

std::vector<Tensor> non_zero(const Attributes& /*node*/, HostOperands in) {
  // To ONNX Runtime a scalar is a list of one.
  const Shape shape = in[0]->shape().empty() ? Shape{1} : in[0]->shape();
  const Shape places = places_of_nonzero(*in[0]);
  const Shape strides = dense_strides(shape);
  Tensor result({DType::kI64, {std::ssize(shape), std::ssize(places)}});
  auto to = result.mutable_span<std::int64_t>().begin();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    for (const std::int64_t place : places) *to++ = place / strides[axis] % shape[axis];
  }
  return {result};
}

std::vector<Tensor> compress(const Attributes& node, HostOperands in) {
  require(in[1]->type().rank() == 1, "its condition is not a list");
  const auto [x, axis] = with_axis(node, *in[0]);
  Shape places = places_of_nonzero(*in[1]);
  places.erase(std::ranges::lower_bound(places, x.shape()[axis]), places.end());
  return {slices_at(x, axis, places)};
}

/// For each distinct slice along an axis, in sorted order, all its places.
std::vector<Shape> group_equal_slices(const Tensor& x, int axis) {
  Shape order(x.type().rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  Shape places(x.shape()[axis]);
  std::iota(places.begin(), places.end(), 0);
  std::vector<Shape> groups;
  if (places.empty()) return groups;
  require_memory(x.count() * 64, "sorting it");
  with_widest(x.dtype(), [&]<class T>(T) {
    const std::vector<T> values = read_strided(x, transposed(x.shape(), order)).to<T>();
    const std::int64_t width = x.count() / std::ssize(places);
    const auto is_before = [&](std::int64_t i, std::int64_t j) {
      return std::ranges::lexicographical_compare(
          std::span(values).subspan(i * width, width), std::span(values).subspan(j * width, width),
          [](T a, T b) { return a < b || (std::isnan(b) && !std::isnan(a)); });
    };
    std::ranges::stable_sort(places, is_before);
    for (const std::int64_t place : places) {
      if (groups.empty() || is_before(groups.back()[0], place)) groups.emplace_back();
      groups.back().push_back(place);
    }
  });
  return groups;
}

std::vector<Tensor> unique(const Attributes& node, HostOperands in) {
  const auto [x, axis] = with_axis(node, *in[0]);
  std::vector<Shape> groups = group_equal_slices(x, axis);
  if (!node.flag("sorted", true)) std::ranges::sort(groups);
  Shape firsts;
  Shape counts;
  Shape inverse(x.shape()[axis]);
  for (const Shape& group : groups) {
    for (const std::int64_t place : group) inverse[place] = std::ssize(firsts);
    firsts.push_back(group[0]);
    counts.push_back(std::ssize(group));
  }
  return {slices_at(x, axis, firsts), list_of(firsts), list_of(inverse), list_of(counts)};
}

/// By elimination, with the largest pivot in each column.
double determinant_of(std::span<double> m, std::int64_t n) {
  double result = 1;
  for (std::int64_t k = 0; k < n && result != 0; ++k) {
    std::int64_t pivot = k;
    for (std::int64_t i = k; i < n; ++i) {
      if (std::fabs(m[i * n + k]) > std::fabs(m[pivot * n + k])) pivot = i;
    }
    if (pivot != k) std::ranges::swap_ranges(m.subspan(k * n, n), m.subspan(pivot * n, n));
    result *= pivot != k ? -m[k * n + k] : m[k * n + k];
    for (std::int64_t i = k + 1; i < n; ++i) {
      const double factor = m[i * n + k] / m[k * n + k];
      for (std::int64_t j = k; j < n; ++j) m[i * n + j] -= factor * m[k * n + j];
    }
  }
  return result;
}

std::vector<Tensor> determinant(const Attributes& /*node*/, HostOperands in) {
  const Shape& shape = in[0]->shape();
  require(shape.size() >= 2 && shape.back() == shape.end()[-2], "its matrices are not square");
  const TensorType type{in[0]->dtype(), {shape.begin(), shape.end() - 2}};
  const std::int64_t n = shape.back();
  std::vector<double> values = in[0]->to<double>();
  std::vector<double> results(type.count());
  for (std::int64_t i = 0; i < std::ssize(results); ++i)
    results[i] = determinant_of(std::span(values).subspan(i * n * n, n * n), n);
  return {Tensor::from(type, results)};
}

/// A graph may hold a 16-bit float in float32, so only here are its bits known.
std::vector<Tensor> bit_cast(const Attributes& node, HostOperands in) {
  const DType to = dtype_of(node.integer("to"));
  require(size_of(to) == size_of(in[0]->dtype()), "{} and {} differ in size",
          name_of(in[0]->dtype()), name_of(to));
  return {Tensor({to, in[0]->shape()}, std::string(in[0]->bytes()))};
}

const std::map<std::string, HostOperator> kHostOperators{
    {"BitCast", bit_cast},  {"NonZero", non_zero}, {"Compress", compress},
    {"Unique", unique},     {"Det", determinant},  {"NonMaxSuppression", non_max_suppression},
    {"RoiAlign", roi_align}};

}  // namespace

HostOperator find_host_operator(const std::string& name) {
  const auto found = kHostOperators.find(name);
  return found != kHostOperators.end() ? found->second : nullptr;
}

void add_host_converters(Converters& table) {
  for (const auto& entry : kHostOperators) {
    table[entry.first] = [compute = entry.second](Builder& b, const NodeView& node) {
      std::vector<std::optional<Tensor>> operands(node.input_count());
      for (int i = 0; i < node.input_count(); ++i) {
        if (!node.has_input(i)) continue;
        const auto& known = b.graph().values[node.input(i)].constant;
        operands[i] = (known ? *known : node.constant(i)).cast(b.dtype(node.input(i)));
      }
      Results results;
      for (const Tensor& result : compute(node, operands)) {
        node.reserve(result.shape());
        results.push_back(b.constant(result));
      }
      return results;
    };
  }
}

}  // namespace tw::onnx
