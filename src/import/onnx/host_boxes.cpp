// The operators of object detection, which work on boxes.

#include <algorithm>
#include <array>
#include <cmath>

#include "import/onnx/host_operators.h"
#include "support/error.h"
#include "support/growth.h"
#include "support/interrupt.h"

namespace tw::onnx {
namespace {

struct Interval {
  float low;
  float high;
};
using Rectangle = std::array<Interval, 2>;

Rectangle rectangle_of(const float* box, bool is_centred) {
  const auto side = [&](float a, float b) -> Interval {
    return is_centred ? Interval{a - b / 2, a + b / 2} : Interval{std::min(a, b), std::max(a, b)};
  };
  return {side(box[0], box[2]), side(box[1], box[3])};
}

/// Their intersection over their union.
float overlap_of(const Rectangle& a, const Rectangle& b) {
  const auto shared = [](const Rectangle& x, const Rectangle& y) {
    const auto along = [&](int i) {
      return std::max(std::min(x[i].high, y[i].high) - std::max(x[i].low, y[i].low), 0.0F);
    };
    return along(0) * along(1);
  };
  const float both = shared(a, b);
  return both > 0 ? both / (shared(a, a) + shared(b, b) - both) : 0;
}

template <class T>
std::optional<T> scalar_at(HostOperands in, std::size_t index) {
  if (index >= in.size() || !in[index]) return {};
  require(in[index]->count() == 1, "input {} is not a scalar", index);
  return in[index]->to<T>()[0];
}

/// Two neighbouring pixels, and their weights.
struct Between {
  std::array<std::int64_t, 2> pixels;
  std::array<double, 2> weights;
};

/// Places spread evenly over each bin of a region's side.
std::vector<Between> places_along(double first, double length, std::int64_t bins,
                                  std::int64_t ratio, std::int64_t size) {
  const double bin = length / static_cast<double>(bins);
  const std::int64_t each =
      ratio > 0 ? ratio : std::max<std::int64_t>(convert<std::int64_t>(std::ceil(bin)), 0);
  constexpr std::int64_t kMostPlaces = 1 << 16;
  require(each <= kMostPlaces / bins, "a region needs more than {} samples along a side",
          kMostPlaces);
  std::vector<Between> places(bins * each);
  for (std::size_t i = 0; i < places.size(); ++i) {
    const double x = first + (static_cast<double>(i) + 0.5) * bin / static_cast<double>(each);
    if (!(x >= -1 && x <= static_cast<double>(size))) continue;
    const double inside = std::clamp<double>(x, 0, size - 1);
    const auto low = static_cast<std::int64_t>(inside);
    places[i] = {{low, std::min(low + 1, size - 1)}, {1 - (inside - low), inside - low}};
  }
  return places;
}

double pool_bin(const double* plane, std::int64_t width, std::span<const Between> rows,
                std::span<const Between> columns, bool averages, InterruptCounter& interrupts) {
  interrupts.count();
  if (rows.empty() || columns.empty()) return 0;
  double sum = 0;
  double largest = -std::numeric_limits<double>::infinity();
  for (const Between& y : rows) {
    interrupts.count(std::ssize(columns));
    for (const Between& x : columns) {
      for (int i = 0; i < 4; ++i) {
        const double term =
            y.weights[i / 2] * x.weights[i % 2] * plane[y.pixels[i / 2] * width + x.pixels[i % 2]];
        sum += term;
        largest = std::max(largest, term);
      }
    }
  }
  return averages ? sum / static_cast<double>(rows.size() * columns.size()) : largest;
}

}  // namespace

std::vector<Tensor> non_max_suppression(const Attributes& node, HostOperands in) {
  const Shape& shape = in[1]->shape();
  require(shape.size() == 3 && in[0]->shape() == Shape{shape[0], shape[2], 4},
          "it needs boxes [batch, count, 4] and scores [batch, classes, count]");
  const std::int64_t most = scalar_at<std::int64_t>(in, 2).value_or(0);
  const float most_overlap = scalar_at<float>(in, 3).value_or(0);
  const float least_score =
      scalar_at<float>(in, 4).value_or(-std::numeric_limits<float>::infinity());
  const bool is_centred = node.flag("center_point_box");
  require_memory(shape[2] * 32, "sorting the boxes");
  Shape chosen;
  GrowthMeter growth;
  InterruptCounter interrupts;
  for (std::int64_t list = 0; list < shape[0] * shape[1]; ++list) {
    const auto scores = in[1]->span<float>().subspan(list * shape[2], shape[2]);
    interrupts.count(1 + shape[2]);
    Shape order;
    for (std::int64_t i = 0; i < shape[2]; ++i) {
      if (scores[i] > least_score) order.push_back(i);
    }
    std::ranges::stable_sort(order, std::greater(), [&](std::int64_t i) {
      interrupts.count();
      return scores[i];
    });
    std::vector<Rectangle> kept;
    for (const std::int64_t i : order) {
      if (std::ssize(kept) >= most) break;
      interrupts.count(1 + std::ssize(kept));
      const Rectangle box =
          rectangle_of(&in[0]->span<float>()[(list / shape[1] * shape[2] + i) * 4], is_centred);
      if (std::ranges::any_of(
              kept, [&](const Rectangle& other) { return overlap_of(box, other) > most_overlap; }))
        continue;
      kept.push_back(box);
      for (const std::int64_t index : {list / shape[1], list % shape[1], i}) {
        require_room_in(chosen, "the chosen boxes");
        chosen.push_back(index);
        growth.add(sizeof index, "more boxes");
      }
    }
  }
  return {Tensor::from({DType::kI64, {std::ssize(chosen) / 3, 3}}, chosen)};
}

std::vector<Tensor> roi_align(const Attributes& node, HostOperands in) {
  const Shape& image = in[0]->shape();
  const Shape images = in[2]->to_shape();
  require(image.size() == 4 && in[0]->count() > 0 && in[1]->shape() == Shape{std::ssize(images), 4},
          "it needs images [n, c, h, w], regions [count, 4] and an image for each");
  const TensorType type{in[0]->dtype(),
                        {std::ssize(images), image[1], node.integer("output_height", 1),
                         node.integer("output_width", 1)}};
  if (type.count() == 0) return {Tensor(type)};
  require_memory((in[0]->count() + in[1]->count() + type.count()) * 8 + type.bytes(),
                 "computing it");
  const bool is_shifted =
      node.opset() >= 16 && node.choice("coordinate_transformation_mode",
                                        {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const bool averages = node.choice("mode", {"avg", "max"}) == "avg";
  const std::vector<double> pixels = in[0]->to<double>();
  const std::vector<double> corners = in[1]->to<double>();
  std::vector<double> results;
  results.reserve(type.count());
  InterruptCounter interrupts;
  for (std::size_t region = 0; region < images.size(); ++region) {
    require(images[region] >= 0 && images[region] < image[0], "region {} is in no image", region);
    const auto side = [&](int axis) {
      const double scale = node.real("spatial_scale", 1);
      const double* corner = &corners[4 * region + 3 - axis];
      const double length = (corner[2] - corner[0]) * scale;
      return places_along(corner[0] * scale - (is_shifted ? 0.5 : 0),
                          is_shifted ? length : std::max(length, 1.0), type.shape[axis],
                          node.integer("sampling_ratio", 0), image[axis]);
    };
    const std::array sides{side(2), side(3)};
    const auto bin = [&](int axis, std::int64_t index) {
      const std::size_t each = sides[axis - 2].size() / type.shape[axis];
      return std::span(sides[axis - 2]).subspan(index % type.shape[axis] * each, each);
    };
    const std::int64_t bins = type.shape[2] * type.shape[3];
    for (std::int64_t i = 0; i < image[1] * bins; ++i) {
      const double* plane = &pixels[(images[region] * image[1] + i / bins) * image[2] * image[3]];
      results.push_back(
          pool_bin(plane, image[3], bin(2, i / type.shape[3]), bin(3, i), averages, interrupts));
    }
  }
  return {Tensor::from(type, results)};
}

}  // namespace tw::onnx
