// Operators that read an image between its pixels, at places that depend on data.

#include "import/onnx/term.h"
#include "support/error.h"

namespace tw::onnx {
namespace {

using enum Function;

/// Folds `x` back and forth into the range.
Term reflected(Term x, double low, double high) {
  if (low == high) return x.with(low).expand(x.dims());
  const Term phase = (x - low).apply(kMod, 2 * (high - low));
  return phase.apply(kMin, x.with(2 * (high - low)) - phase) + low;
}

class Sampler {
 public:
  /// `image` is [n, c, size...].
  Sampler(Term image, std::string mode, std::string padding, bool aligns_corners)
      : shape_(image.dims().pinned()),
        pixels_(image.merged_from(2)),
        mode_(std::move(mode)),
        padding_(std::move(padding)),
        margin_(aligns_corners ? 0 : 0.5) {}

  /// From the range -1 to 1 along one of the image's axes, to pixels.
  Term in_pixels(Term x, int axis) const {
    return (x + 1) * ((last(axis) + 2 * margin_) / 2) - margin_;
  }

  /// `places` are in pixels, [n, 1, count] for each axis. The result is [n, c, count].
  Term at(const std::vector<Term>& places) const {
    std::vector<Tap> taps = taps_along(places[0], 0);
    for (int axis = 1; axis < std::ssize(places); ++axis) {
      const std::vector<Tap> inner = taps_along(places[axis], axis);
      for (const Tap& a : std::exchange(taps, {})) {
        for (const Tap& b : inner)
          taps.push_back({a.pixel * (last(axis) + 1) + b.pixel, a.weight * b.weight,
                          a.is_inside & b.is_inside});
      }
    }
    const Dims shape{shape_[0], shape_[1], places[0].dims()[2]};
    Term sum = pixels_.with(0);
    for (const Tap& tap : taps) {
      const Term values = pixels_.pick(2, tap.pixel.expand(shape));
      sum = sum + tap.is_inside.choose(values * tap.weight.cast(values.dtype()), values.with(0));
    }
    return sum;
  }

 private:
  struct Tap {
    Term pixel;
    Term weight;
    Term is_inside;
  };

  double last(int axis) const { return static_cast<double>(shape_[2 + axis] - 1); }

  Term within_padding(Term x, int axis) const {
    if (padding_ == "reflection") x = reflected(x, -margin_, last(axis) + margin_);
    return padding_ == "zeros" ? x : x.clamp(0, last(axis));
  }

  std::vector<Tap> taps_along(Term x, int axis) const {
    const auto tap = [&](Term pixel, Term weight) -> Tap {
      pixel = within_padding(pixel, axis);
      return {pixel.cast(DType::kI64).clamp(0, last(axis)), weight,
              (pixel >= 0) & (pixel <= last(axis))};
    };
    if (mode_ == "nearest") return {tap(within_padding(x, axis).apply(kRound), x.with(1))};
    if (mode_.ends_with("linear")) x = within_padding(x, axis);
    const Term first = x.apply(kFloor);
    const Term t = x - first;
    const Term rest = x.with(1) - t;
    if (mode_.ends_with("linear")) return {tap(first, rest), tap(first + 1, t)};
    // Keys' kernel, with a = -0.75.
    const auto near = [](Term d) { return (d * 1.25 - 2.25) * d * d + 1; };
    return {tap(first - 1, t * rest * rest * -0.75), tap(first, near(t)),
            tap(first + 1, near(rest)), tap(first + 2, rest * t * t * -0.75)};
  }

  Shape shape_;
  Term pixels_;
  std::string mode_;
  std::string padding_;
  double margin_;  // From the middle of the outermost pixel to the edge.
};

Term widened(Term x) { return x.dtype() == DType::kF64 ? x : x.cast(DType::kF32); }

Term grid_sample(Term x, const NodeView& node) {
  const Term grid = widened(x.with(node.input(1)));
  const int axes = x.rank() - 2;
  Dims shape = grid.dims();
  require(axes >= 1 && axes <= 3 && grid.rank() == x.rank() && shape[0] == x.dims()[0] &&
              shape.back() == axes,
          "the grid does not suit an image of 1 to 3 axes");
  const Sampler sampler(
      widened(x), node.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"}),
      node.choice("padding_mode", {"zeros", "border", "reflection"}), node.flag("align_corners"));
  std::vector<Term> places;
  places.reserve(axes);
  for (int axis = 0; axis < axes; ++axis)
    places.push_back(
        sampler.in_pixels(grid.at(axes + 1, axes - 1 - axis).merged_from(1).widened(1), axis));
  shape.pop_back();
  shape.insert(shape.begin() + 1, x.dims()[1]);
  return sampler.at(places).reshape(shape).cast(x.dtype());
}

/// Each tap of each window is sampled at its own offset, and then it is a plain product.
Results deformable_conv(Builder& b, const NodeView& node) {
  const Term x(b, node.input(0));
  const Shape image = x.dims().pinned();
  const Shape weights = b.shape(node.input(1));
  const graph::Patches window = read_window(node, image, weights);
  const Shape offsets = b.shape(node.input(2));
  const int axes = x.rank() - 2;
  const std::int64_t groups = node.integer("group", 1);
  const std::int64_t sets = node.integer("offset_group", 1);
  require(axes <= 3 && groups > 0 && sets > 0 && image[1] % sets == 0 && weights[0] % groups == 0 &&
              image[1] / groups == weights[1],
          "its groups do not suit its channels, or it has more than 3 axes");
  const std::int64_t taps = element_count(window.kernel);
  Shape result = b.shape(b.add(graph::Pool{window, Reduction::kSum}, {x}));
  result[1] = sets * taps * axes;
  require(offsets == result, "the offsets must have shape {}", to_string(result));
  result[1] = weights[0];

  Dims grid{image[0] * sets};  // And then the taps and the positions along each axis.
  grid.insert(grid.end(), window.kernel.begin(), window.kernel.end());
  grid.insert(grid.end(), result.begin() + 2, result.end());
  const std::int64_t positions = element_count(std::span(result).subspan(2));
  const Term shifts = widened(x.with(node.input(2))).reshape({grid[0], taps, axes, positions});
  std::vector<Term> places;
  for (int i = 0; i < axes; ++i) {
    const auto steps = [&](int axis, std::int64_t step) {
      return (count_up(b, grid[axis], shifts.dtype()) * static_cast<double>(step))
          .along(axis, 1 + 2 * axes);
    };
    const Term plain = steps(1 + i, window.dilations[i]) + steps(1 + axes + i, window.strides[i]) -
                       static_cast<double>(window.pads[i]);
    places.push_back((shifts.at(2, i).reshape(grid) + plain).merged_from(1).widened(1));
  }
  Dims by_set = image;
  by_set[0] = grid[0];
  by_set[1] = image[1] / sets;
  Term columns =
      Sampler(widened(x).reshape(by_set), "linear", "zeros", true).at(places).cast(x.dtype());
  if (node.has_input(4))
    columns = columns * x.with(node.input(4)).reshape({grid[0], 1, taps * positions});
  const Dim inner = weights[1] * taps;
  const Term y = x.with(node.input(1))
                     .reshape({groups, weights[0] / groups, inner})
                     .matmul(columns.reshape({image[0], groups, inner, positions}))
                     .reshape(result);
  return {node.has_input(3) ? y + x.with(node.input(3)).reshape({weights[0]}).along(1, y.rank())
                            : y};
}

Results affine_grid(Builder& b, const NodeView& node) {
  const Term theta(b, node.input(0));
  Shape shape = node.constant_ints(1);
  const int axes = static_cast<int>(shape.size()) - 2;
  require(axes >= 1 && theta.dims() == Dims{shape[0], axes, axes + 1},
          "theta does not suit the size");
  shape.erase(shape.begin() + 1);
  Dims column(shape.begin() + 1, shape.end());
  column.push_back(1);
  Results coordinates;
  for (int axis = axes - 1; axis >= 0; --axis) {
    const auto size = static_cast<double>(shape[1 + axis]);
    const Term steps = count_up(b, shape[1 + axis], theta.dtype()) * 2;
    const Term places =
        node.flag("align_corners") ? steps / std::max(size - 1, 1.0) : (steps + 1) / size;
    coordinates.push_back((places - 1).along(axis, axes + 1).expand(column));
  }
  coordinates.push_back(theta.with(1).expand(column));
  shape.push_back(axes);
  return {joined(b, axes, coordinates)
              .reshape({graph::product(column), axes + 1})
              .matmul(theta.swap(1, 2))
              .reshape(shape)};
}

}  // namespace

void add_sampling_converters(Converters& table) {
  table.insert({{"GridSample", formula(grid_sample)},
                {"DeformConv", deformable_conv},
                {"AffineGrid", affine_grid}});
}

}  // namespace tw::onnx
