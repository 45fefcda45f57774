#include "import/onnx/host_operators.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "import/onnx/converters.h"
#include "reference/interpreter.h"
#include "support/error.h"
#include "support/interrupt.h"
#include "support/memory.h"

namespace tw::onnx {
namespace {

Tensor list_of(const Shape& values) {
  check_interrupt();
  return Tensor::from({DType::kI64, {std::ssize(values)}}, values);
}

Shape places_of_nonzero(const Tensor& x) {
  const auto for_each_place = [&](const auto& visit) {
    InterruptCounter interrupts;
    with_storage(x.dtype(), [&]<class Stored>(Stored) {
      for (std::int64_t i = 0; const Stored value : x.span<Stored>()) {
        interrupts.count();
        if (convert<double>(value) != 0) visit(i);
        ++i;
      }
    });
  };
  std::int64_t count = 0;
  for_each_place([&](std::int64_t /*place*/) { ++count; });
  require_memory(count * 8, "the places of its nonzero values");
  Shape places;
  places.reserve(count);
  for_each_place([&](std::int64_t place) { places.push_back(place); });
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
  InterruptCounter interrupts;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    for (const std::int64_t place : places) {
      interrupts.count();
      *to++ = place / strides[axis] % shape[axis];
    }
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

/// For each slice along an axis, the place of the first that equals it. Also those first places, in
/// the sorted order of their slices.
std::pair<Shape, Shape> find_equal_slices(const Tensor& x, int axis) {
  const std::int64_t length = x.shape()[axis];
  if (length == 0) return {};
  require_memory(x.count() * 16 + length * 32, "sorting it");
  Shape order(x.type().rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  Shape places(length);
  std::iota(places.begin(), places.end(), 0);
  Shape first_equal(length);
  Shape firsts;
  firsts.reserve(length);
  InterruptCounter interrupts;
  with_widest(x.dtype(), [&]<class T>(T) {
    const std::vector<T> values = read_strided(x, transposed(x.shape(), order)).to<T>();
    const std::int64_t width = x.count() / length;
    const auto is_before = [&](std::int64_t i, std::int64_t j) {
      interrupts.count(1 + width);
      return std::ranges::lexicographical_compare(
          std::span(values).subspan(i * width, width), std::span(values).subspan(j * width, width),
          [](T a, T b) { return a < b || (std::isnan(b) && !std::isnan(a)); });
    };
    std::ranges::stable_sort(places, is_before);
    for (const std::int64_t place : places) {
      if (firsts.empty() || is_before(firsts.back(), place)) firsts.push_back(place);
      first_equal[place] = firsts.back();
    }
  });
  return {std::move(first_equal), std::move(firsts)};
}

std::vector<Tensor> unique(const Attributes& node, HostOperands in) {
  const auto [x, axis] = with_axis(node, *in[0]);
  auto [inverse, firsts] = find_equal_slices(x, axis);
  if (!node.flag("sorted", true)) {
    firsts.clear();
    for (std::int64_t place = 0; place < std::ssize(inverse); ++place) {
      if (inverse[place] == place) firsts.push_back(place);
    }
  }
  require_memory((std::ssize(inverse) + std::ssize(firsts)) * 8, "counting its values");
  InterruptCounter interrupts;
  Shape numbers(inverse.size());  // At each first place, which result it is.
  for (std::int64_t i = 0; i < std::ssize(firsts); ++i) {
    interrupts.count();
    numbers[firsts[i]] = i;
  }
  Shape counts(firsts.size());
  for (std::int64_t& entry : inverse) {
    interrupts.count();
    entry = numbers[entry];
    ++counts[entry];
  }
  return {slices_at(x, axis, firsts), list_of(firsts), list_of(inverse), list_of(counts)};
}

/// By elimination, with the largest pivot in each column.
double determinant_of(std::span<double> m, std::int64_t n, InterruptCounter& interrupts) {
  double result = 1;
  for (std::int64_t k = 0; k < n && result != 0; ++k) {
    std::int64_t pivot = k;
    for (std::int64_t i = k; i < n; ++i) {
      if (std::fabs(m[i * n + k]) > std::fabs(m[pivot * n + k])) pivot = i;
    }
    if (pivot != k) std::ranges::swap_ranges(m.subspan(k * n, n), m.subspan(pivot * n, n));
    result *= pivot != k ? -m[k * n + k] : m[k * n + k];
    for (std::int64_t i = k + 1; i < n; ++i) {
      interrupts.count(n - k);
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
  require_memory((in[0]->count() + type.count()) * 8, "computing it");
  InterruptCounter interrupts;
  std::vector<double> values = in[0]->to<double>();
  std::vector<double> results(type.count());
  for (std::int64_t i = 0; i < std::ssize(results); ++i)
    results[i] = determinant_of(std::span(values).subspan(i * n * n, n * n), n, interrupts);
  return {Tensor::from(type, results)};
}

/// A graph may hold a 16-bit float in float32, so only here are its bits known.
std::vector<Tensor> bit_cast(const Attributes& node, HostOperands in) {
  const DType to = dtype_of(node.integer("to"));
  require(size_of(to) == size_of(in[0]->dtype()), "{} and {} differ in size",
          name_of(in[0]->dtype()), name_of(to));
  require_memory(in[0]->type().bytes(), "the result");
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
