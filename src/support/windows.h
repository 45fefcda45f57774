#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <utility>

namespace tw {

/// Which pixels each result of a convolution or a pool reads. Images and results are matrices, with
/// a row for each place in [batch, depth, height, width].
struct Windows {
  static constexpr int kAxes = 3;
  using Sizes = std::array<std::int64_t, kAxes>;

  Sizes image{1, 1, 1};
  Sizes result{1, 1, 1};
  Sizes kernel{1, 1, 1};
  Sizes strides{1, 1, 1};
  Sizes dilations{1, 1, 1};
  Sizes pads{};  // Before each axis.
  /// Where a task's part of each matrix starts. The functions count rows and pixels from there.
  std::int64_t first_row = 0;
  std::int64_t first_pixel = 0;

  std::int64_t taps() const { return kernel[0] * kernel[1] * kernel[2]; }

  /// Of one image.
  std::int64_t positions() const { return result[0] * result[1] * result[2]; }
  /// Whether each result reads just its own pixel.
  bool is_plain() const { return taps() == 1 && strides == Sizes{1, 1, 1} && image == result; }

  /// A result, by its place.
  struct Place {
    std::int64_t batch;
    Sizes at;
  };
  Place place_of(std::int64_t row) const;
  /// The place so many rows on, which must not be past the end of its line.
  void advance(Place& place, std::int64_t rows) const {
    place.at[2] += rows;
    for (int axis = kAxes - 1; axis >= 0 && place.at[axis] == result[axis]; --axis) {
      place.at[axis] = 0;
      ++(axis > 0 ? place.at[axis - 1] : place.batch);
    }
  }
  /// Where its window starts, which may be in the padding.
  Sizes corner_of(const Place& place) const {
    const auto along = [&](int axis) { return place.at[axis] * strides[axis] - pads[axis]; };
    return {along(0), along(1), along(2)};
  }
  std::int64_t pixel_at(std::int64_t batch, const Sizes& at) const {
    return ((batch * image[0] + at[0]) * image[1] + at[1]) * image[2] + at[2] - first_pixel;
  }

  /// Nothing for padding.
  std::optional<std::int64_t> pixel_of(std::int64_t row, std::int64_t tap) const;
  /// The first and the last of a run of pixels that holds all that these rows read.
  std::pair<std::int64_t, std::int64_t> reach_of(std::int64_t row, std::int64_t count) const;
};

}  // namespace tw
