#include "targets/cpu/kernels/patch.h"

#include "support/arithmetic.h"

namespace tw::kernels {
namespace {

/// Fewer use each weight too little. More leave threads too few bands to share.
constexpr std::int64_t kBandRows = 112;

void add_run(Patch& patch, std::int64_t pixel, std::int64_t count) {
  if (count <= 0) return;
  Patch::Run* last = patch.runs.empty() ? nullptr : &patch.runs.back();
  if (last != nullptr &&
      pixel == (last->pixel == Patch::Run::kPadding ? last->pixel : last->pixel + last->count)) {
    last->count += count;
  } else {
    patch.runs.push_back({patch.entries, pixel, count});
  }
  patch.entries += count;
}

/// So many entries along the width, from a place that may be in the padding.
void add_line(Patch& patch, const Windows& w, std::int64_t batch, Windows::Sizes at,
              std::int64_t count) {
  const bool is_inside = at[0] >= 0 && at[0] < w.image[0] && at[1] >= 0 && at[1] < w.image[1];
  const std::int64_t before = is_inside ? std::clamp<std::int64_t>(-at[2], 0, count) : count;
  const std::int64_t end = std::clamp(w.image[2] - at[2], before, count);
  at[2] += before;
  add_run(patch, Patch::Run::kPadding, before);
  if (end > before) add_run(patch, w.pixel_at(batch, at), end - before);
  add_run(patch, Patch::Run::kPadding, count - end);
}

/// Calls `visit` with where each tap is in its window.
template <class Visit>
void for_each_tap(const Windows& w, const Visit& visit) {
  for (std::int64_t z = 0; z < w.kernel[0]; ++z) {
    for (std::int64_t y = 0; y < w.kernel[1]; ++y) {
      for (std::int64_t x = 0; x < w.kernel[2]; ++x)
        visit(z * w.dilations[0], y * w.dilations[1], x * w.dilations[2]);
    }
  }
}

void spell_out_windows(Patch& patch, const Windows& w, Windows::Place place) {
  for (std::int64_t tap = 0; tap < w.taps(); ++tap) patch.taps.push_back(tap);
  for (std::int64_t& entry : patch.corners) {
    entry = patch.entries;
    const Windows::Sizes corner = w.corner_of(place);
    for_each_tap(w, [&](std::int64_t z, std::int64_t y, std::int64_t x) {
      add_line(patch, w, place.batch, {corner[0] + z, corner[1] + y, corner[2] + x}, 1);
    });
    w.advance(place, 1);
  }
}

}  // namespace

Bands::Bands(const Windows& windows, std::int64_t lines)
    : width_(windows.result[2]),
      all_lines_(windows.positions() / width_),
      lines_(lines),
      per_line_(lines == 0 && width_ > 2 * kBandRows ? width_ / kBandRows : 1),
      per_image_(lines > 0 ? ceil_div(all_lines_, lines)
                           : per_line_ * ceil_div(all_lines_,
                                                  std::max<std::int64_t>(1, kBandRows / width_))) {}

std::int64_t Bands::start_of(std::int64_t band) const {
  const std::int64_t first_line = band / per_image_ * all_lines_;
  const std::int64_t own = band % per_image_;
  if (per_line_ > 1)  // At whole tiles of a kernel.
    return (first_line + own / per_line_) * width_ +
           round_down(own % per_line_ * width_ / per_line_, 8);
  return (first_line + (lines_ > 0 ? own * lines_ : own * all_lines_ / per_image_)) * width_;
}

std::int64_t Bands::find(std::int64_t row) const {
  std::int64_t low = row / (all_lines_ * width_) * per_image_;
  for (std::int64_t high = low + per_image_; high - low > 1;) {
    const std::int64_t middle = (low + high) / 2;
    (start_of(middle) <= row ? low : high) = middle;
  }
  return low;
}

void Patch::lay_out(const Windows& w, std::int64_t first_row, std::int64_t rows) {
  runs.clear();
  taps.clear();
  corners.resize(rows);
  entries = 0;
  Windows::Place place = w.place_of(first_row);
  const Windows::Place last = w.place_of(first_row + rows - 1);
  const std::int64_t first_batch = place.batch;
  Windows::Sizes low{};
  Windows::Sizes size{};
  auto volume = static_cast<double>(last.batch - first_batch + 1);
  bool wraps = first_batch != last.batch;  // Then the rows have every place along later axes.
  for (int axis = 0; axis < Windows::kAxes; ++axis) {
    const std::int64_t from = wraps ? 0 : place.at[axis];
    const std::int64_t to = wraps ? w.result[axis] - 1 : last.at[axis];
    low[axis] = from * w.strides[axis] - w.pads[axis];
    size[axis] = (to - from) * w.strides[axis] + (w.kernel[axis] - 1) * w.dilations[axis] + 1;
    volume *= static_cast<double>(size[axis]);
    wraps |= from != to;
  }
  is_box = volume <= static_cast<double>(rows * w.taps());
  if (!is_box) return spell_out_windows(*this, w, place);

  for (std::int64_t batch = first_batch; batch <= last.batch; ++batch) {
    for (std::int64_t z = 0; z < size[0]; ++z) {
      for (std::int64_t y = 0; y < size[1]; ++y)
        add_line(*this, w, batch, {low[0] + z, low[1] + y, low[2]}, size[2]);
    }
  }
  const auto entry_at = [&](std::int64_t z, std::int64_t y, std::int64_t x) {
    return (z * size[1] + y) * size[2] + x;
  };
  for_each_tap(w, [&](auto... at) { taps.push_back(entry_at(at...)); });
  for (std::int64_t row = 0; row < rows;) {
    const Windows::Sizes corner = w.corner_of(place);
    const std::int64_t first = entry_at((place.batch - first_batch) * size[0] + corner[0] - low[0],
                                        corner[1] - low[1], corner[2] - low[2]);
    const std::int64_t count = std::min(rows - row, w.result[2] - place.at[2]);
    for (std::int64_t i = 0; i < count; ++i) corners[row + i] = first + i * w.strides[2];
    w.advance(place, count);
    row += count;
  }
}

}  // namespace tw::kernels
