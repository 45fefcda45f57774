// Resize is separable, so it becomes a Resample along each axis.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>

#include "import/onnx/term.h"
#include "support/error.h"

namespace tw::onnx {
namespace {

using graph::Resample;

struct Axis {
  int index;
  Dim from;
  Dim to;
  /// As in Resample.
  float scale = 0;
  Dim numerator = 1;
  Dim denominator = 1;

  bool shrinks() const { return scale > 0 ? scale < 1 : numerator < denominator; }
  bool is_unscaled() const { return scale > 0 ? scale == 1 : numerator == denominator; }
};

/// ONNX Runtime multiplies in float32. Where that is exact, the result can stay symbolic.
Dim scaled_size(const Dim& size, float scale) {
  constexpr std::int64_t kExactInFloat32 = 1 << 24;
  for (std::int64_t below = 1; below <= 256 && scale <= 256; below *= 2) {
    const float above = scale * static_cast<float>(below);
    const auto whole = static_cast<std::int64_t>(above);
    if (static_cast<float>(whole) == above && size * whole < kExactInFloat32)
      return size * whole / below;
  }
  return convert<std::int64_t>(static_cast<float>(static_cast<double>(size.pinned()) * scale));
}

/// Gives all axes the scale of one.
void keep_aspect_ratio(std::vector<Axis>& axes, bool takes_smallest) {
  const auto [smallest, largest] = std::ranges::minmax(
      axes, [](const Axis& a, const Axis& c) { return a.to * c.from < c.to * a.from; });
  const Axis& model = takes_smallest ? smallest : largest;
  for (Axis& axis : axes) {
    axis.numerator = model.to;
    axis.denominator = model.from;
    axis.to = (axis.from * model.to + model.from / 2) / model.from;
  }
}

std::vector<Axis> read_axes(const Builder& b, const NodeView& node) {
  const Dims shape = b.dims(node.input(0));
  Shape all(shape.size());
  std::iota(all.begin(), all.end(), 0);
  const Shape chosen = node.integers("axes", all);
  const auto has = [&](int i) { return node.has_input(i) && product(b.dims(node.input(i))) > 0; };
  const int scales_input = node.opset() < 11 ? 1 : 2;
  const auto* listed = node.attribute("scales");
  const bool by_size = has(3);
  require((listed != nullptr || has(scales_input)) != by_size, "it needs either scales or sizes");
  const Dims sizes = by_size ? node.sizes(3) : Dims();
  std::vector<float> scales;
  if (listed != nullptr) scales.assign(listed->floats().begin(), listed->floats().end());
  if (listed == nullptr && !by_size) scales = node.constant(scales_input).to<float>();
  require(sizes.size() + scales.size() == chosen.size(), "{} sizes or scales do not suit {} axes",
          sizes.size() + scales.size(), chosen.size());

  std::vector<Axis> axes;
  std::set<int> seen;
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    const int index = normalize_axis(chosen[i], static_cast<int>(shape.size()));
    require(seen.insert(index).second, "axes {} repeat", to_string(chosen));
    const Dim from = shape[index];
    if (by_size && from == 0 && sizes[i] == 0) continue;
    require(by_size ? sizes[i] > 0 && sizes[i] <= kMaxElements && from > 0 : scales[i] > 0,
            "axis {} of {} cannot take a size or scale of {}", index, to_string(shape.example()),
            by_size ? static_cast<double>(sizes[i].example()) : scales[i]);
    axes.push_back(by_size ? Axis{index, from, sizes[i], 0, sizes[i], from}
                           : Axis{index, from, scaled_size(from, scales[i]), scales[i]});
  }
  const std::string policy =
      node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (by_size && policy != "stretch" && !axes.empty())
    keep_aspect_ratio(axes, policy == "not_larger");
  return axes;
}

/// The names are in the order of the enumeration.
template <class Enum>
Enum choose(const NodeView& node, std::string_view attribute,
            std::initializer_list<std::string_view> names) {
  return static_cast<Enum>(std::ranges::find(names, node.choice(attribute, names)) - names.begin());
}

/// ONNX Runtime cuts off the fraction of a plain linear result, and rounds any other.
ValueId to_integers(Term x, const Resample& op, DType dtype) {
  if (op.filter == Resample::Filter::kLinear && !op.antialias) {
    // Without this, a rounding error could take one off a region of equal pixels.
    return (x * (1 + (x.dtype() == DType::kF32 ? 0x1p-21 : 0x1p-50))).cast(dtype);
  }
  return with_storage(dtype, [&]<class Stored>(Stored) -> ValueId {
    using Limits = std::numeric_limits<std::conditional_t<std::is_integral_v<Stored>, Stored, int>>;
    return x.apply(Function::kRound)
        .clamp(static_cast<double>(Limits::min()), static_cast<double>(Limits::max()))
        .cast(dtype);
  });
}

Results resize(Builder& b, const NodeView& node) {
  Resample op{
      .axis = 0,
      .size = 0,
      .filter = choose<Resample::Filter>(node, "mode", {"nearest", "linear", "cubic"}),
      .grid = choose<Resample::Grid>(node, "coordinate_transformation_mode",
                                     {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                      "align_corners", "asymmetric", "tf_half_pixel_for_nn"}),
      .rounding = choose<Resample::Rounding>(
          node, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      .antialias = node.flag("antialias"),
      .excludes_outside = node.flag("exclude_outside"),
      .cubic_coefficient = node.real("cubic_coeff_a", -0.75F)};
  ValueId x = node.input(0);
  const bool is_nearest = op.filter == Resample::Filter::kNearest;
  const DType own = b.dtype(x);
  const bool mixes_integers = !is_nearest && !is_float(own);
  require(!mixes_integers || own != DType::kBool, "only mode 'nearest' is supported for bool");
  if (mixes_integers) x = b.cast(x, size_of(own) <= 2 ? DType::kF32 : DType::kF64);

  const std::vector<Axis> axes = read_axes(b, node);
  // ONNX's text interpolates at any scale but 1. PyTorch copies each axis that keeps its size, and
  // ONNX Runtime does so with antialias, or if all do.
  const auto keeps_size = [](const Axis& axis) { return axis.to == axis.from; };
  const bool copies = op.antialias || std::ranges::all_of(axes, keeps_size);
  for (const Axis& axis : axes) {
    if (axis.is_unscaled() || (copies && keeps_size(axis))) continue;
    if (node.opset() < 11) {  // Its text does not say, so this follows ONNX Runtime.
      op.grid = Resample::Grid::kAsymmetric;
      op.rounding = axis.shrinks() ? Resample::Rounding::kCeil : Resample::Rounding::kFloor;
    }
    Dims shape = b.dims(x);
    shape[axis.index] = axis.to;
    element_count(shape.example());  // Refuses a result past the size limit.
    if (product(shape) == 0) {
      x = b.constant(Tensor({b.dtype(x), shape.pinned()}));
      continue;
    }
    op.axis = axis.index;
    op.size = axis.to.example();
    op.scale = axis.scale;
    op.numerator = axis.numerator.example();
    op.denominator = axis.denominator.example();
    constexpr std::int64_t kValuesForTaps = 8;  // About what a table of them takes.
    node.reserve(is_nearest ? Shape{op.size}
                            : Shape{kValuesForTaps, std::max(axis.from.example(), op.size)});
    x = b.add(op, {x}, {axis.to, axis.numerator, axis.denominator});
  }
  return {mixes_integers ? to_integers({b, x}, op, own) : x};
}

}  // namespace

void add_resize_converter(Converters& table) { table["Resize"] = table["Upsample"] = resize; }

}  // namespace tw::onnx
