// Resize is separable: along each axis it is a gather, or a product with an interpolation matrix.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "onnx/converters.h"
#include "support/error.h"

namespace tw::onnx {
namespace {

struct Axis {
  int index;
  std::int64_t from;
  std::int64_t to;
  double scale;
};

std::vector<Axis> read_axes(const NodeView& node, const Shape& shape) {
  Shape all(shape.size());
  std::iota(all.begin(), all.end(), 0);
  const Shape chosen = node.integers("axes", all);
  const bool by_size = node.has_input(3);
  const auto given = node.constant(by_size ? 3 : 2).to<double>();
  require(given.size() == chosen.size(), "{} sizes or scales do not suit {} axes", given.size(),
          chosen.size());
  std::vector<Axis> axes;
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    const int index = normalize_axis(chosen[i], static_cast<int>(shape.size()));
    const auto from = static_cast<double>(shape[index]);
    require(given[i] > 0 && from > 0, "axis {} is empty, or its size or scale is not positive",
            index);
    axes.push_back({index, shape[index],
                    convert<std::int64_t>(by_size ? given[i] : given[i] * from),
                    by_size ? given[i] / from : given[i]});
  }
  const std::string policy = node.text("keep_aspect_ratio_policy", "stretch");
  if (by_size && policy != "stretch" && !axes.empty()) {
    const auto [smallest, largest] = std::ranges::minmax(axes, {}, &Axis::scale);
    for (Axis& axis : axes) {
      axis.scale = policy == "not_larger" ? smallest.scale : largest.scale;
      axis.to = convert<std::int64_t>(axis.scale * static_cast<double>(axis.from) + 0.5);
    }
  }
  return axes;
}

double source_coordinate(const std::string& mode, const Axis& axis, std::int64_t position) {
  const auto x = static_cast<double>(position);
  const auto from = static_cast<double>(axis.from);
  const double length = axis.scale * from;
  const double centred = (x + 0.5) / axis.scale - 0.5;
  if (mode == "half_pixel") return centred;
  if (mode == "pytorch_half_pixel") return axis.to > 1 ? centred : 0;
  if (mode == "half_pixel_symmetric")
    return from / 2 * (1 - static_cast<double>(axis.to) / length) + centred;
  if (mode == "align_corners")
    return axis.to > 1 ? x * (from - 1) / static_cast<double>(axis.to - 1) : 0;
  require(mode == "asymmetric", "coordinate_transformation_mode '{}' is not supported", mode);
  return x / axis.scale;
}

double nearest(const std::string& mode, double x) {
  if (mode == "floor") return std::floor(x);
  if (mode == "ceil") return std::ceil(x);
  return mode == "round_prefer_ceil" ? std::floor(x + 0.5) : std::ceil(x - 0.5);
}

/// Keys' cubic convolution kernel.
double cubic(double d, double a) {
  if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

/// [from, to]: column j holds the weight of each source position in result j.
std::vector<double> interpolation(const NodeView& node, const Axis& axis,
                                  const std::vector<double>& centres, bool is_cubic) {
  const double squeeze = node.integer("antialias", 0) != 0 ? std::min(axis.scale, 1.0) : 1;
  const double radius = (is_cubic ? 2 : 1) / squeeze;
  const double a = node.real("cubic_coeff_a", -0.75F);
  const bool exclude_outside = node.integer("exclude_outside", 0) != 0;
  node.reserve({axis.from, axis.to});
  std::vector<double> matrix(element_count(Shape{axis.from, axis.to}));
  for (std::int64_t j = 0; j < axis.to; ++j) {
    double total = 0;
    for (auto i = convert<std::int64_t>(std::ceil(centres[j] - radius)); i <= centres[j] + radius;
         ++i) {
      const std::int64_t inside = std::clamp<std::int64_t>(i, 0, axis.from - 1);
      if (exclude_outside && inside != i) continue;
      const double distance = std::fabs(static_cast<double>(i) - centres[j]) * squeeze;
      const double weight = is_cubic ? cubic(distance, a) : 1 - distance;
      matrix[inside * axis.to + j] += weight;
      total += weight;
    }
    for (std::int64_t i = 0; i < axis.from; ++i) matrix[i * axis.to + j] /= total;
  }
  return matrix;
}

Results resize(Builder& b, const NodeView& node) {
  const std::string mode = node.text("mode", "nearest");
  require(mode == "nearest" || mode == "linear" || mode == "cubic", "mode '{}' is unknown", mode);
  const std::string coordinates = node.text("coordinate_transformation_mode", "half_pixel");
  ValueId x = node.input(0);
  const int last = b.rank(x) - 1;
  for (const Axis& axis : read_axes(node, b.shape(x))) {
    node.reserve({axis.to});
    std::vector<double> centres(element_count(Shape{axis.to}));
    for (std::int64_t j = 0; j < axis.to; ++j) centres[j] = source_coordinate(coordinates, axis, j);
    if (axis.scale == 1) continue;
    if (mode == "nearest") {
      const std::string rounding = node.text("nearest_mode", "round_prefer_floor");
      for (double& at : centres) at = std::clamp<double>(nearest(rounding, at), 0, axis.from - 1);
      const ValueId indices = b.constant(Tensor::from({DType::kI64, {axis.to}}, centres));
      x = b.add(graph::Gather{graph::Gather::Form::kSlices, axis.index}, {x, indices});
      continue;
    }
    const ValueId matrix = b.constant(Tensor::from(
        {b.dtype(x), {axis.from, axis.to}}, interpolation(node, axis, centres, mode == "cubic")));
    x = b.swap_axes(x, axis.index, last);
    Shape shape = b.shape(x);
    shape.back() = axis.to;
    x = b.matmul(b.reshape(x, {b.type(x).count() / axis.from, axis.from}), matrix);
    x = b.swap_axes(b.reshape(x, shape), axis.index, last);
  }
  return {x};
}

}  // namespace

void add_resize_converter(Converters& table) { table["Resize"] = resize; }

}  // namespace tw::onnx
