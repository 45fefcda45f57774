#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "graph/types.h"
#include "reference/operators.h"
#include "support/arithmetic.h"
#include "support/interrupt.h"
#include "support/parallel.h"

namespace tw::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Rewrites each row along the last axis.
template <class T, class Rewrite>
Tensor map_rows(const Tensor& x, Rewrite rewrite) {
  std::vector<T> values = x.to<T>();
  const std::int64_t width = x.shape().back();
  InterruptCounter interrupts;
  for (std::int64_t at = 0; at < std::ssize(values); at += width) {
    interrupts.count(width);
    rewrite(std::span(values).subspan(at, width));
  }
  return Tensor::from(x.type(), values);
}

/// Holds any sum of int64 values, so that a mean is right where the sum would wrap.
__extension__ using ExactSum = __int128;

template <class T, class Sum>
Tensor reduce_as(Reduction reduction, const Tensor& x, const TensorType& type, T lowest) {
  const std::vector<T> values = x.to<T>();
  const std::int64_t width = x.shape().back();
  std::vector<T> result(type.count(), lowest);
  InterruptCounter interrupts;
  for (std::int64_t i = 0; i < std::ssize(result); ++i) {
    interrupts.count(width);
    Sum sum = 0;
    for (const T value : std::span(values).subspan(i * width, width)) {
      sum += value;
      if (value > result[i] || std::isnan(value)) result[i] = value;
    }
    if (reduction == Reduction::kMean && width > 0) sum /= width;
    if (reduction != Reduction::kMax) result[i] = static_cast<T>(sum);
  }
  return Tensor::from(type, result);
}

template <class T>
Tensor matmul_as(const Tensor& left, const Tensor& right) {
  const Shape shape = graph::product_shape(left.shape(), right.shape());
  const std::int64_t m = shape[shape.size() - 2];
  const std::int64_t n = shape.back();
  const std::int64_t k = left.shape().back();
  // Which matrix of an operand each matrix of the result uses.
  const auto matrices = [&](const Tensor& operand) {
    const Shape own(operand.shape().begin(), operand.shape().end() - 2);
    std::vector<std::int64_t> numbers(element_count(own));
    std::iota(numbers.begin(), numbers.end(), 0);
    return read_strided(Tensor::from({DType::kI64, own}, numbers),
                        broadcast_to(own, {shape.begin(), shape.end() - 2}))
        .template to<std::int64_t>();
  };
  const auto left_of = matrices(left);
  const auto right_of = matrices(right);
  const std::vector<T> a = left.to<T>();
  const std::vector<T> b = right.to<T>();
  std::vector<T> c(element_count(shape));

  constexpr std::int64_t kRows = 8;  // Rows that share one pass over the right operand.
  const std::int64_t blocks = ceil_div(m, kRows);
  parallel_for(std::ssize(left_of) * blocks, [&](std::int64_t job) {
    const std::int64_t batch = job / blocks;
    const std::int64_t first = job % blocks * kRows;
    InterruptCounter interrupts;
    for (std::int64_t p = 0; p < k; ++p) {
      interrupts.count(n);
      const T* from = b.data() + (right_of[batch] * k + p) * n;
      for (std::int64_t i = first; i < std::min(first + kRows, m); ++i) {
        const T factor = a[(left_of[batch] * m + i) * k + p];
        T* to = c.data() + (batch * m + i) * n;
        for (std::int64_t j = 0; j < n; ++j) to[j] += factor * from[j];
      }
    }
  });
  return Tensor::from({left.dtype(), shape}, c);
}

}  // namespace

Tensor matmul(const Tensor& left, const Tensor& right) {
  return left.dtype() == DType::kF64 ? matmul_as<double>(left, right)
                                     : matmul_as<float>(left, right);
}

Tensor reduce(Reduction reduction, const Tensor& x, const TensorType& result) {
  if (is_float(x.dtype())) return reduce_as<double, double>(reduction, x, result, -kInfinity);
  if (x.dtype() == DType::kU64) return reduce_as<std::uint64_t, ExactSum>(reduction, x, result, 0);
  const std::int64_t lowest = with_storage(x.dtype(), []<class Stored>(Stored) {
    return convert<std::int64_t>(std::numeric_limits<Stored>::min());
  });
  return reduce_as<std::int64_t, ExactSum>(reduction, x, result, lowest);
}

Tensor cumulative_sum(const Tensor& x) {
  const auto scan = [](auto row) { std::partial_sum(row.begin(), row.end(), row.begin()); };
  // Unsigned, so that overflow wraps.
  return is_float(x.dtype()) ? map_rows<double>(x, scan) : map_rows<std::uint64_t>(x, scan);
}

Tensor sort(const graph::Sort& op, const Tensor& x, const TensorType& result) {
  Shape places(x.shape().back());
  Tensor kept(result);
  auto next = kept.mutable_span<std::int64_t>().begin();
  InterruptCounter interrupts;
  with_widest(x.dtype(), [&]<class T>(T) {
    const auto is_less = [](T a, T b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
    const std::vector<T> values = x.to<T>();
    for (auto row = values.begin(); row != values.end(); row += std::ssize(places)) {
      interrupts.count();
      std::iota(places.begin(), places.end(), 0);
      std::ranges::partial_sort(places, places.begin() + op.count,
                                [&](std::int64_t i, std::int64_t j) {
                                  interrupts.count();
                                  return is_less(row[i], row[j])   ? !op.descending
                                         : is_less(row[j], row[i]) ? op.descending
                                                                   : i < j;
                                });
      next = std::copy_n(places.begin(), op.count, next);
    }
  });
  return kept;
}

Tensor softmax(const Tensor& x) {
  return map_rows<double>(x, [](std::span<double> row) {
    const double largest = std::ranges::max(row);
    double sum = 0;
    for (double& value : row) sum += value = std::exp(value - largest);
    for (double& value : row) value /= sum;
  });
}

}  // namespace tw::reference
