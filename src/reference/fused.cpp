// The fused operators, computed directly. Nothing here follows their decompositions.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "graph/indexing.h"
#include "graph/resampling.h"
#include "reference/operators.h"
#include "support/parallel.h"

namespace tw::reference {
namespace {

using graph::Attention;

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

/// A tensor, broadcast to a stack of matrices without being copied to that size.
class Matrices {
 public:
  /// `group` neighbouring matrices of the stack share one.
  Matrices(const Tensor& x, Shape stack, std::int64_t rows, std::int64_t columns,
           std::int64_t group = 1)
      : values_(x.to<double>()), group_(group) {
    if (group != 1) stack.back() /= group;
    stack.insert(stack.end(), {rows, columns});
    strides_ = broadcast_strides(x.shape(), stack);
    shape_ = std::move(stack);
  }

  struct Row {
    const double* first;
    std::int64_t step;
    double operator[](std::int64_t column) const { return first[column * step]; }
  };
  Row row(std::int64_t matrix, std::int64_t row) const {
    std::int64_t offset = row * strides_.end()[-2];
    matrix /= group_;
    for (auto axis = std::ssize(shape_) - 3; axis >= 0; matrix /= shape_[axis--])
      offset += matrix % shape_[axis] * strides_[axis];
    return {values_.data() + offset, strides_.back()};
  }
  std::int64_t row_step() const { return strides_.end()[-2]; }

 private:
  std::vector<double> values_;
  std::int64_t group_;
  Shape shape_;
  Shape strides_;
};

bool is_in_window(const Attention& op, std::int64_t query, std::int64_t key) {
  const std::int64_t ahead = key - (op.past + query);
  return (op.before == Attention::kAllKeys || ahead >= -op.before) &&
         (op.after == Attention::kAllKeys || ahead <= op.after);
}

void to_probabilities(std::vector<double>& scores, bool guarded) {
  if (scores.empty()) return;
  const double largest = std::ranges::max(scores);
  double sum = 0;
  for (double& score : scores) sum += score = std::exp(score - largest);
  for (double& score : scores) score = guarded && std::isnan(score / sum) ? 0 : score / sum;
}

/// For each place in the kernel and each result, the element of an image that it reads, or -1.
Shape window_table(const graph::Patches& window, const Shape& image, const Shape& results) {
  const std::int64_t count = element_count(results);
  Shape table(element_count(window.kernel) * count);
  InterruptCounter interrupts;
  for (std::int64_t i = 0; i < std::ssize(table); ++i) {
    interrupts.count();
    std::int64_t place = i / count;
    std::int64_t result = i % count;
    std::int64_t stride = 1;
    for (auto axis = std::ssize(image) - 1; axis >= 0 && table[i] >= 0; --axis) {
      const std::int64_t at = result % results[axis] * window.strides[axis] +
                              place % window.kernel[axis] * window.dilations[axis] -
                              window.pads[axis];
      table[i] = at >= 0 && at < image[axis] ? table[i] + at * stride : -1;
      place /= window.kernel[axis];
      result /= results[axis];
      stride *= image[axis];
    }
  }
  return table;
}

}  // namespace

Tensor attention(const Attention& op, std::span<const Tensor> in, const TensorType& type) {
  using enum Attention::Operand;
  const Shape stack(type.shape.begin(), type.shape.end() - 2);
  const std::int64_t queries = type.shape.end()[-2];
  const std::int64_t value_size = type.shape.back();
  const std::int64_t size = in[kKey].shape().end()[-2];
  const std::int64_t keys = in[kKey].shape().back();
  const Matrices q(in[kQuery], stack, queries, size);
  const Matrices k(in[kKey], stack, size, keys, op.group);
  const Matrices v(in[kValue], stack, keys, value_size, op.group);
  const Matrices masks(in.size() > kMask ? in[kMask] : Tensor(), stack, queries, keys);
  const Matrices keeps(in.size() > kKeep ? in[kKeep] : Tensor::filled({}, 1), stack, queries, keys);
  // A score rounds to its type, since that is how a mask such as -3.4e38 swallows it.
  const auto rounded = [&](double x) {
    return type.dtype == DType::kF64 ? x : static_cast<float>(x);
  };

  std::vector<double> results(type.count());
  parallel_for(element_count(stack) * queries, [&](std::int64_t job) {
    const std::int64_t matrix = job / queries;
    const std::int64_t query = job % queries;
    std::vector<double> scores(keys);
    const Matrices::Row own = q.row(matrix, query);
    Matrices::Row row = k.row(matrix, 0);
    for (std::int64_t i = 0; i < size; ++i, row.first += k.row_step()) {
      for (std::int64_t key = 0; key < keys; ++key) scores[key] += own[i] * row[key];
    }
    const Matrices::Row mask = masks.row(matrix, query);
    const Matrices::Row keep = keeps.row(matrix, query);
    bool sees_any = false;
    for (std::int64_t key = 0; key < keys; ++key) {
      double score = rounded(scores[key] * op.scale);
      if (op.soft_cap > 0) score = op.soft_cap * std::tanh(score / op.soft_cap);
      const double bias = mask[key] + (is_in_window(op, query, key) ? 0 : kMinusInfinity);
      sees_any |= bias != kMinusInfinity;
      scores[key] = rounded((keep[key] != 0 ? score : 0) + bias);
    }
    if (op.zeros_if_hidden && !sees_any) return;
    to_probabilities(scores, op.guarded);
    row = v.row(matrix, 0);
    for (std::int64_t key = 0; key < keys; ++key, row.first += v.row_step()) {
      const double weight = rounded(scores[key]);
      for (std::int64_t i = 0; i < value_size; ++i)
        results[job * value_size + i] += weight * row[i];
    }
  });
  return Tensor::from(type, results);
}

Tensor norm(const graph::Norm& op, std::span<const Tensor> in) {
  std::vector<double> values = in[0].to<double>();
  const auto gain = in[1].to<double>();
  const auto bias = in[2].to<double>();
  const auto width = static_cast<double>(gain.size());
  for (std::size_t at = 0; at < values.size(); at += gain.size()) {
    const std::span row = std::span(values).subspan(at, gain.size());
    const double mean = op.centred ? std::accumulate(row.begin(), row.end(), 0.0) / width : 0;
    double variance = 0;
    for (const double value : row) variance += (value - mean) * (value - mean) / width;
    const double deviation = std::sqrt(variance + op.epsilon);
    for (std::size_t i = 0; i < row.size(); ++i)
      row[i] = (row[i] - mean) / deviation * gain[i] + bias[i];
  }
  return Tensor::from(in[0].type(), values);
}

Tensor convolution(const graph::Conv& op, std::span<const Tensor> in, const TensorType& type) {
  const Shape image(in[0].shape().begin() + 2, in[0].shape().end());
  const Shape positions(type.shape.begin() + 2, type.shape.end());
  const Shape table = window_table(op.window, image, positions);
  const std::int64_t pixels = element_count(image);
  const std::int64_t count = element_count(positions);
  const std::int64_t places = element_count(op.window.kernel);
  const std::int64_t filters = type.shape[1];
  const std::int64_t channels = in[1].shape()[1];  // In each group.
  const auto x = in[0].to<double>();
  const auto weights = in[1].to<double>();
  const auto bias = in.size() > 2 ? in[2].to<double>() : std::vector<double>(filters);

  std::vector<double> results(type.count());
  parallel_for(type.shape[0] * filters, [&](std::int64_t job) {
    const std::int64_t filter = job % filters;
    const std::int64_t group = job / filters * op.groups + filter / (filters / op.groups);
    double* sums = &results[job * count];
    std::fill_n(sums, count, bias[filter]);
    for (std::int64_t i = 0; i < channels * places; ++i) {
      const double weight = weights[filter * channels * places + i];
      const double* plane = x.data() + (group * channels + i / places) * pixels;
      const std::int64_t* reads = &table[i % places * count];
      for (std::int64_t at = 0; at < count; ++at)
        sums[at] += weight * (reads[at] < 0 ? 0 : plane[reads[at]]);
    }
  });
  return Tensor::from(type, results);
}

Tensor pool(const graph::Pool& op, const Tensor& x, const TensorType& result) {
  const Shape image(x.shape().begin() + 2, x.shape().end());
  const Shape positions(result.shape.begin() + 2, result.shape.end());
  const Shape table = window_table(op.window, image, positions);
  const std::int64_t pixels = element_count(image);
  const std::int64_t count = element_count(positions);
  const std::vector<double> values = x.to<double>();
  const bool sums = op.reduction == Reduction::kSum;
  std::vector<double> y(result.count(), sums ? 0 : kMinusInfinity);
  parallel_for(result.count() / count, [&](std::int64_t plane) {
    for (std::int64_t i = 0; i < std::ssize(table); ++i) {
      if (table[i] < 0) continue;
      const double value = values[plane * pixels + table[i]];
      double& so_far = y[plane * count + i % count];
      so_far = sums ? so_far + value : value > so_far || std::isnan(value) ? value : so_far;
    }
  });
  return Tensor::from(result, y);
}

Tensor rotary(const graph::Rotary& op, std::span<const Tensor> in) {
  Shape angles = in[0].shape();
  const std::int64_t width = angles.back();
  const std::int64_t pairs = angles.back() = in[1].shape().back();
  const auto spread = [&](const Tensor& x) {
    return read_strided(x, broadcast_to(x.shape(), angles)).to<double>();
  };
  const auto cosines = spread(in[1]);
  const auto sines = spread(in[2]);
  std::vector<double> values = in[0].to<double>();
  for (std::int64_t i = 0; i < std::ssize(sines); ++i) {
    const std::int64_t at = i / pairs * width + i % pairs * (op.interleaved ? 2 : 1);
    double& first = values[at];
    double& second = values[at + (op.interleaved ? 1 : pairs)];
    const double turned = first * cosines[i] - second * sines[i];
    second = first * sines[i] + second * cosines[i];
    first = turned;
  }
  return Tensor::from(in[0].type(), values);
}

Tensor resample(const graph::Resample& op, const Tensor& x, const TensorType& result) {
  const std::int64_t from = x.shape()[op.axis];
  const graph::Taps taps = graph::taps_of(op, from);
  if (op.filter == graph::Resample::Filter::kNearest) {
    const graph::Gather along{graph::Gather::Form::kSlices, op.axis};
    return graph::read_blocks(x, graph::block_table(along, x.shape(), taps.positions), result);
  }
  const std::int64_t inner = element_count(std::span(x.shape()).subspan(op.axis + 1));
  const std::vector<double> values = x.to<double>();
  std::vector<double> sums(result.count());
  parallel_for(result.count() / inner, [&](std::int64_t row) {
    for (std::int64_t tap = row % op.size; tap < taps.positions.count(); tap += op.size) {
      const std::int64_t source = row / op.size * from + taps.positions.span<std::int32_t>()[tap];
      const double weight = taps.weights.span<double>()[tap];
      for (std::int64_t i = 0; i < inner; ++i)
        sums[row * inner + i] += weight * values[source * inner + i];
    }
  });
  return Tensor::from(result, sums);
}

}  // namespace tw::reference
