#include "graph/resampling.h"

#include <algorithm>
#include <cmath>

#include "support/memory.h"

namespace tw::graph {
namespace {

double source_coordinate(const Resample& op, std::int64_t length, std::int64_t position) {
  const auto x = static_cast<double>(position);
  const auto from = static_cast<double>(length);
  const auto to = static_cast<double>(op.size);
  const double numerator = op.scale > 0 ? op.scale : static_cast<double>(op.numerator);
  const double denominator = op.scale > 0 ? 1 : static_cast<double>(op.denominator);
  const auto unscaled = [&](double at) -> double {
    // A scale that the model gives is a float32, and ONNX Runtime computes with it as one.
    return op.scale > 0 ? static_cast<float>(at / numerator) : at * denominator / numerator;
  };
  switch (op.grid) {
    using enum Resample::Grid;
    case kHalfPixel: return unscaled(x + 0.5) - 0.5;
    case kPytorchHalfPixel: return to > 1 ? unscaled(x + 0.5) - 0.5 : 0;
    case kHalfPixelSymmetric: return ((2 * x + 1 - to) * denominator / numerator + from - 1) / 2;
    case kAlignCorners: return to > 1 ? x * (from - 1) / (to - 1) : 0;
    case kTfHalfPixel: return unscaled(x + 0.5);
    case kAsymmetric: break;
  }
  return unscaled(x);
}

double nearest_position(Resample::Rounding rounding, double x) {
  using enum Resample::Rounding;
  if (rounding == kFloor) return std::floor(x);
  if (rounding == kCeil) return std::ceil(x);
  return rounding == kPreferCeil ? std::floor(x + 0.5) : std::ceil(x - 0.5);
}

/// Keys' cubic convolution kernel.
double cubic(double d, double a) {
  if (d <= 1) return (d - 1) * (((a + 2) * d - 1) * d - 1);
  return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

/// Antialiasing widens the filter by the inverse of this.
double squeeze_of(const Resample& op) {
  const double ratio = static_cast<double>(op.numerator) / static_cast<double>(op.denominator);
  return op.antialias ? std::min(op.scale > 0 ? op.scale : ratio, 1.0) : 1;
}

struct Tap {
  std::int64_t position;
  double weight;
};

void find_taps(const Resample& op, std::int64_t from, std::int64_t result, std::vector<Tap>& taps) {
  const double centre = source_coordinate(op, from, result);
  const auto inside = [&](std::int64_t i) { return std::clamp<std::int64_t>(i, 0, from - 1); };
  taps.clear();
  if (op.filter == Resample::Filter::kNearest)
    return taps.push_back(
        {inside(convert<std::int64_t>(nearest_position(op.rounding, centre))), 1});
  const bool is_cubic = op.filter == Resample::Filter::kCubic;
  const double squeeze = squeeze_of(op);
  const double radius = (is_cubic ? 2 : 1) / squeeze;
  double total = 0;
  for (auto i = convert<std::int64_t>(std::ceil(centre - radius)); i <= centre + radius; ++i) {
    const double distance = std::fabs(static_cast<double>(i) - centre) * squeeze;
    const double weight = is_cubic ? cubic(distance, op.cubic_coefficient) : 1 - distance;
    if (weight == 0 || (op.excludes_outside && inside(i) != i)) continue;
    if (taps.empty() || taps.back().position != inside(i)) taps.push_back({inside(i), 0});
    taps.back().weight += weight;
    total += weight;
  }
  for (Tap& tap : taps) tap.weight /= total;
  if (taps.empty()) taps.push_back({centre < 0 ? 0 : from - 1, 1});
}

}  // namespace

Taps taps_of(const Resample& op, std::int64_t from) {
  std::vector<Tap> taps;
  std::int64_t most = 1;
  InterruptCounter interrupts;
  for (std::int64_t j = 0; j < op.size && op.filter != Resample::Filter::kNearest; ++j) {
    find_taps(op, from, j, taps);
    interrupts.count(std::ssize(taps));
    most = std::max(most, std::ssize(taps));
  }
  const Shape shape{most, op.size};
  require_memory(element_count(shape) * 16, "its table of weights");
  Taps all{Tensor({DType::kI32, shape}), Tensor({DType::kF64, shape})};
  const auto positions = all.positions.mutable_span<std::int32_t>();
  const auto weights = all.weights.mutable_span<double>();
  for (std::int64_t j = 0; j < op.size; ++j) {
    find_taps(op, from, j, taps);
    interrupts.count(most);
    // A result with fewer taps reads its last several times, in equal shares.
    const std::int64_t last = std::ssize(taps) - 1;
    for (std::int64_t i = 0; i < most; ++i) {
      const Tap& tap = taps[std::min(i, last)];
      positions[i * op.size + j] = static_cast<std::int32_t>(tap.position);
      weights[i * op.size + j] = tap.weight / static_cast<double>(i < last ? 1 : most - last);
    }
  }
  return all;
}

ValueId spell_resample(Builder& b, const Resample& op, ValueId x) {
  Shape shape = b.shape(x);
  const std::int64_t from = std::exchange(shape[op.axis], op.size);
  const auto [positions, weights] = taps_of(op, from);
  const Tensor indices = positions.cast(DType::kI64);
  if (op.filter == Resample::Filter::kNearest)
    return b.add(Gather{Gather::Form::kSlices, op.axis},
                 {x, b.constant(indices.reshaped({op.size}))});
  // With the axis in front, a tap is one whole row.
  const ValueId rows = b.reshape(b.swap_axes(x, 0, op.axis), {from, b.type(x).count() / from});
  const std::int64_t count = positions.shape()[0];
  ValueId terms =
      b.apply(Function::kMul, {b.add(Gather{Gather::Form::kSlices, 0}, {rows, b.constant(indices)}),
                               b.constant_of(b.dtype(x), weights.reshaped({count, op.size, 1}))});
  for (std::int64_t left = count; left > 1; left -= left / 2) {  // Adds them in pairs.
    const std::int64_t half = left / 2;
    const ValueId sums =
        b.apply(Function::kAdd, {b.slice(terms, 0, 0, half), b.slice(terms, 0, half, half)});
    terms = b.add(Concat{0}, {sums, b.slice(terms, 0, 2 * half, left % 2)});
  }
  std::swap(shape[0], shape[op.axis]);
  return b.swap_axes(b.reshape(terms, shape), 0, op.axis);
}

}  // namespace tw::graph
