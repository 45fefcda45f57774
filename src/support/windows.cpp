#include "support/windows.h"

#include <algorithm>

namespace tw {

Windows::Place Windows::place_of(std::int64_t row) const {
  Place place{first_row + row, {}};
  for (int axis = kAxes - 1; axis >= 0; place.batch /= result[axis--])
    place.at[axis] = place.batch % result[axis];
  return place;
}

std::optional<std::int64_t> Windows::pixel_of(std::int64_t row, std::int64_t tap) const {
  const Place place = place_of(row);
  Sizes at = corner_of(place);
  for (int axis = kAxes - 1; axis >= 0; tap /= kernel[axis--]) {
    at[axis] += tap % kernel[axis] * dilations[axis];
    if (at[axis] < 0 || at[axis] >= image[axis]) return {};
  }
  return pixel_at(place.batch, at);
}

std::pair<std::int64_t, std::int64_t> Windows::reach_of(std::int64_t row,
                                                        std::int64_t count) const {
  if (is_plain()) return {first_row + row - first_pixel, first_row + row + count - 1 - first_pixel};
  const Place first = place_of(row);
  const Place last = place_of(row + count - 1);
  Sizes low = corner_of(first);
  Sizes high = corner_of(last);
  bool wraps = first.batch != last.batch;  // Then the rows have every place along later axes.
  for (int axis = 0; axis < kAxes; ++axis) {
    const std::int64_t end = image[axis] - 1;
    high[axis] += (kernel[axis] - 1) * dilations[axis];
    low[axis] = wraps ? 0 : std::clamp<std::int64_t>(low[axis], 0, end);
    high[axis] = wraps ? end : std::clamp<std::int64_t>(high[axis], 0, end);
    wraps |= first.at[axis] != last.at[axis];
  }
  return {pixel_at(first.batch, low), pixel_at(last.batch, high)};
}

}  // namespace tw
