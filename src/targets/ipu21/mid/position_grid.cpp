#include "targets/ipu21/mid/position_grid.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace tw::ipu::mid {
namespace {

using Slide = Window::Slide;

/// Some of an axis's outputs, and the stretch of its input that they read.
struct Stretch {
  Slide slide;
  std::int64_t first_input;
};

Stretch stretch_of(const Slide& whole, std::int64_t first, std::int64_t end) {
  const std::int64_t reach = whole.source(first, 0);
  const std::int64_t start = std::clamp<std::int64_t>(reach, 0, whole.input - 1);
  const std::int64_t stop =
      std::clamp<std::int64_t>(whole.source(end - 1, whole.kernel - 1) + 1, start + 1, whole.input);
  Slide part = whole;
  part.input = static_cast<std::int32_t>(stop - start);
  part.output = static_cast<std::int32_t>(end - first);
  part.pad = static_cast<std::int32_t>(start - reach);
  return {part, start};
}

/// Whether the window reads only every so many rows, so that the others need not be sent.
bool skips_rows(const Slide& y) {
  return y.kernel == 1 && y.stride > 1 && y.pad == 0 && y.source(y.output - 1, 0) < y.input;
}

Slide without_skipped(const Slide& y) { return skips_rows(y) ? Slide{y.output, y.output} : y; }

}  // namespace

Window window_of(const graph::Patches& patches, const Shape& input, const Shape& output) {
  const auto narrow = [](std::int64_t n) { return static_cast<std::int32_t>(n); };
  const auto slide = [&](std::size_t i) {
    return Slide{narrow(input[2 + i]),         narrow(output[2 + i]),
                 narrow(patches.kernel[i]),    narrow(patches.strides[i]),
                 narrow(patches.dilations[i]), narrow(patches.pads[i])};
  };
  const std::size_t axes = patches.kernel.size();
  const Window window{narrow(input[0]), axes == 2 ? slide(0) : Slide(), slide(axes - 1)};
  if (!window.is_pointwise()) return window;
  // With no halo, the positions may be cut anywhere.
  return {.x = {narrow(window.inputs()), narrow(window.inputs())}};
}

PositionGrid::PositionGrid(const Window& window, std::int64_t most)
    : window_(window),
      images_(std::min<std::int64_t>(most, window.images)),
      down_(std::clamp<std::int64_t>(most / window.images, 1, window.y.output)),
      across_(
          std::clamp<std::int64_t>(most / window.images / window.y.output, 1, window.x.output)) {}

std::int64_t PositionGrid::fewest_parts() const {
  const auto fewest = [](std::int64_t extent, std::int64_t parts) {
    return ceil_div(extent, ceil_div(extent, parts));
  };
  return fewest(window_.images, images_) * fewest(window_.y.output, down_) *
         fewest(window_.x.output, across_);
}

Window PositionGrid::largest() const {
  const auto part = [](const Slide& whole, std::int64_t parts) {
    const std::int64_t size = ceil_div(whole.output, parts);
    const std::int64_t first = (whole.output - size) / 2;
    return parts == 1 ? whole : stretch_of(whole, first, first + size).slide;
  };
  Window result = window_;
  result.images = static_cast<std::int32_t>(ceil_div(window_.images, images_));
  result.y = part(without_skipped(window_.y), down_);
  result.x = part(window_.x, across_);
  return result;
}

PositionGrid::Cut PositionGrid::cut(std::int64_t channels) const {
  const Cuts images = even_cuts(window_.images, images_);
  const Cuts rows = even_cuts(window_.y.output, down_);
  const Cuts columns = even_cuts(window_.x.output, across_);
  const std::int64_t row_step = skips_rows(window_.y) ? window_.y.stride : 1;
  Cut result{.windows = {}, .rows = {channels}};
  const auto add_part = [&](std::int64_t first_image, std::int64_t end, const Stretch& y,
                            const Stretch& x) {
    Window& part = result.windows.emplace_back(window_);
    part.images = static_cast<std::int32_t>(end - first_image);
    part.y = y.slide;
    part.x = x.slide;
    for (std::int64_t image = first_image; image < end; ++image) {
      for (std::int64_t row = y.first_input; row < y.first_input + y.slide.input; ++row)
        result.rows.add(
            (image * window_.y.input + row * row_step) * window_.x.input + x.first_input,
            x.slide.input);
    }
    result.outputs.push_back(result.outputs.back() + part.outputs());
    result.inputs.push_back(result.rows.count());
  };
  for (std::int64_t part = 0; part < parts(); ++part) {
    const std::int64_t image = part / across_ / down_;
    const std::int64_t row = part / across_ % down_;
    const std::int64_t column = part % across_;
    // Whole rows of the input follow each other in memory, and so arrive as one message.
    add_part(images[image], images[image + 1],
             stretch_of(without_skipped(window_.y), rows[row], rows[row + 1]),
             across_ == 1 ? Stretch{window_.x, 0}
                          : stretch_of(window_.x, columns[column], columns[column + 1]));
  }
  return result;
}

}  // namespace tw::ipu::mid
