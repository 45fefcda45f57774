// Resize is separable: along each axis it is a gather, or a weighted sum of a few.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "import/onnx/converters.h"
#include "support/error.h"

namespace tw::onnx {
namespace {

struct Axis {
  int index;
  std::int64_t from;
  std::int64_t to;
  /// The scale is their quotient. Kept apart, they put a position exactly on its pixel.
  double numerator;
  double denominator;
  /// A scale that the model gives is a float32, and ONNX Runtime computes with it as one.
  bool in_float32;

  double scale() const { return numerator / denominator; }
  double rounded(double x) const { return in_float32 ? static_cast<float>(x) : x; }
  double unscaled(double x) const { return rounded(x * denominator / numerator); }
  /// Before it is cut to a whole number.
  double length() const { return rounded(static_cast<double>(from) * numerator / denominator); }
};

std::vector<Axis> read_axes(const NodeView& node, const Shape& shape) {
  Shape all(shape.size());
  std::iota(all.begin(), all.end(), 0);
  const Shape chosen = node.integers("axes", all);
  const auto has = [&](int i) { return node.has_input(i) && node.constant(i).count() > 0; };
  const int scales = node.opset() < 11 ? 1 : 2;
  const auto* listed = node.attribute("scales");
  const bool by_size = has(3);
  require((listed != nullptr || has(scales)) != by_size, "it needs either scales or sizes");
  const auto given = listed != nullptr
                         ? std::vector<double>(listed->floats().begin(), listed->floats().end())
                         : node.constant(by_size ? 3 : scales).to<double>();
  require(given.size() == chosen.size(), "{} sizes or scales do not suit {} axes", given.size(),
          chosen.size());
  std::vector<Axis> axes;
  std::set<int> seen;
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    const int index = normalize_axis(chosen[i], static_cast<int>(shape.size()));
    require(seen.insert(index).second, "axes {} repeat", to_string(chosen));
    const auto from = static_cast<double>(shape[index]);
    if (by_size && from == 0 && given[i] == 0) continue;
    require(given[i] > 0 && (from > 0 || !by_size),
            "axis {} of {} cannot take a size or scale of {}", index, to_string(shape), given[i]);
    Axis& axis =
        axes.emplace_back(Axis{index, shape[index], 0, given[i], by_size ? from : 1, !by_size});
    axis.to = convert<std::int64_t>(by_size ? given[i] : axis.length());
  }
  const std::string policy =
      node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (by_size && policy != "stretch" && !axes.empty()) {
    const auto [smallest, largest] = std::ranges::minmax(axes, {}, &Axis::scale);
    const Axis& model = policy == "not_larger" ? smallest : largest;
    for (Axis& axis : axes) {
      axis.numerator = model.numerator;
      axis.denominator = model.denominator;
      axis.to = convert<std::int64_t>(axis.length() + 0.5);
    }
  }
  return axes;
}

double source_coordinate(const std::string& mode, const Axis& axis, std::int64_t position) {
  const auto x = static_cast<double>(position);
  const auto from = static_cast<double>(axis.from);
  const auto to = static_cast<double>(axis.to);
  const double centred = axis.unscaled(x + 0.5) - 0.5;
  if (mode == "half_pixel") return centred;
  if (mode == "pytorch_half_pixel") return to > 1 ? centred : 0;
  if (mode == "half_pixel_symmetric")
    return ((2 * x + 1 - to) * axis.denominator / axis.numerator + from - 1) / 2;
  if (mode == "align_corners") return to > 1 ? x * (from - 1) / (to - 1) : 0;
  return axis.unscaled(mode == "tf_half_pixel_for_nn" ? x + 0.5 : x);
}

double nearest(const std::string& mode, double x) {
  if (mode == "floor") return std::floor(x);
  if (mode == "ceil") return std::ceil(x);
  return mode == "round_prefer_ceil" ? std::floor(x + 0.5) : std::ceil(x - 0.5);
}

/// Keys' cubic convolution kernel.
double cubic(double d, double a) {
  if (d <= 1) return (d - 1) * (((a + 2) * d - 1) * d - 1);
  return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

/// A source position, and its weight in one result.
struct Tap {
  std::int64_t position;
  double weight;
};

/// None has a weight of zero, which would turn a neighbour's infinity into NaN.
std::vector<Tap> taps_around(const NodeView& node, const Axis& axis, double centre, bool is_cubic) {
  const double squeeze = node.integer("antialias", 0) != 0 ? std::min(axis.scale(), 1.0) : 1;
  const double radius = (is_cubic ? 2 : 1) / squeeze;
  const double a = node.real("cubic_coeff_a", -0.75F);
  const bool exclude_outside = node.integer("exclude_outside", 0) != 0;
  std::vector<Tap> taps;
  double total = 0;
  for (auto i = convert<std::int64_t>(std::ceil(centre - radius)); i <= centre + radius; ++i) {
    const std::int64_t inside = std::clamp<std::int64_t>(i, 0, axis.from - 1);
    const double distance = std::fabs(static_cast<double>(i) - centre) * squeeze;
    const double weight = is_cubic ? cubic(distance, a) : 1 - distance;
    if (weight == 0 || (exclude_outside && inside != i)) continue;
    if (taps.empty() || taps.back().position != inside) taps.push_back({inside, 0});
    taps.back().weight += weight;
    total += weight;
  }
  for (Tap& tap : taps) tap.weight /= total;
  if (taps.empty()) taps.push_back({centre < 0 ? 0 : axis.from - 1, 1});
  return taps;
}

/// `x` is [from, rest], and the result [to, rest].
ValueId interpolate(Builder& b, const NodeView& node, ValueId x,
                    const std::vector<std::vector<Tap>>& results) {
  const std::int64_t to = std::ssize(results);
  const std::int64_t most = std::ssize(std::ranges::max(results, {}, &std::vector<Tap>::size));
  node.reserve({most, to});
  Shape positions(most * to);
  std::vector<double> weights(most * to);
  for (std::int64_t j = 0; j < to; ++j) {
    // A result with fewer taps reads its last several times, in equal shares.
    const std::int64_t last = std::ssize(results[j]) - 1;
    for (std::int64_t i = 0; i < most; ++i) {
      const Tap& tap = results[j][std::min(i, last)];
      positions[i * to + j] = tap.position;
      weights[i * to + j] = tap.weight / static_cast<double>(i < last ? 1 : most - last);
    }
  }
  const ValueId indices = b.constant(Tensor::from({DType::kI64, {most, to}}, positions));
  ValueId terms =
      b.apply(Function::kMul,
              {b.add(graph::Gather{graph::Gather::Form::kSlices, 0}, {x, indices}),
               b.constant_of(b.dtype(x), Tensor::from({DType::kF64, {most, to, 1}}, weights))});
  for (std::int64_t left = most; left > 1; left -= left / 2) {  // Adds them in pairs.
    const std::int64_t half = left / 2;
    const ValueId sums =
        b.apply(Function::kAdd, {b.slice(terms, 0, 0, half), b.slice(terms, 0, half, half)});
    terms = b.add(graph::Concat{0}, {sums, b.slice(terms, 0, 2 * half, left % 2)});
  }
  return terms;
}

Results resize(Builder& b, const NodeView& node) {
  const std::string mode = node.choice("mode", {"nearest", "linear", "cubic"});
  std::string rounding =
      node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  std::string coordinates = node.choice("coordinate_transformation_mode",
                                        {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                         "align_corners", "asymmetric", "tf_half_pixel_for_nn"});
  ValueId x = node.input(0);
  require(mode == "nearest" || is_float(b.dtype(x)), "mode '{}' is not supported for {}", mode,
          name_of(b.dtype(x)));
  const std::vector<Axis> axes = read_axes(node, b.shape(x));
  // ONNX's text interpolates at any scale but 1. PyTorch copies each axis that keeps its size, and
  // ONNX Runtime does so with antialias, or if all do.
  const auto keeps_size = [](const Axis& axis) { return axis.to == axis.from; };
  const bool copies = node.flag("antialias") || std::ranges::all_of(axes, keeps_size);
  for (const Axis& axis : axes) {
    if (axis.scale() == 1 || (copies && keeps_size(axis))) continue;
    if (node.opset() < 11) {  // Its text does not say, so this follows ONNX Runtime.
      coordinates = "asymmetric";
      rounding = axis.scale() < 1 ? "ceil" : "floor";
    }
    Shape shape = b.shape(x);
    shape[axis.index] = axis.to;
    if (element_count(shape) == 0) {
      x = b.constant(Tensor({b.dtype(x), shape}));
      continue;
    }
    constexpr std::int64_t kValuesForTaps = 8;  // About what a list of them takes.
    node.reserve(mode == "nearest" ? Shape{axis.to}
                                   : Shape{kValuesForTaps, std::max(axis.from, axis.to)});
    std::vector<double> centres(axis.to);
    for (std::int64_t j = 0; j < axis.to; ++j) centres[j] = source_coordinate(coordinates, axis, j);
    if (mode == "nearest") {
      for (double& at : centres) at = std::clamp<double>(nearest(rounding, at), 0, axis.from - 1);
      const ValueId indices = b.constant(Tensor::from({DType::kI64, {axis.to}}, centres));
      x = b.add(graph::Gather{graph::Gather::Form::kSlices, axis.index}, {x, indices});
      continue;
    }
    std::vector<std::vector<Tap>> taps;
    taps.reserve(centres.size());
    for (const double centre : centres)
      taps.push_back(taps_around(node, axis, centre, mode == "cubic"));
    // With the axis in front, a tap is one whole row.
    const ValueId rows =
        b.reshape(b.swap_axes(x, 0, axis.index), {axis.from, b.type(x).count() / axis.from});
    std::swap(shape[0], shape[axis.index]);
    x = b.swap_axes(b.reshape(interpolate(b, node, rows, taps), shape), 0, axis.index);
  }
  return {x};
}

}  // namespace

void add_resize_converter(Converters& table) { table["Resize"] = table["Upsample"] = resize; }

}  // namespace tw::onnx
