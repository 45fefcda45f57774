#include "support/arithmetic.h"
#include "targets/cpu/kernels/images.h"

namespace tw::kernels {

bool FilterShape::has_groups_in_lanes() const {
  const std::int64_t lanes = panel_shape().lanes;
  return groups > 1 && filters == groups * channels && channels < lanes && lanes % channels == 0;
}

std::int64_t FilterShape::padded_channels(Packing packing) const {
  return round_up(channels, channels_in_word(packing));
}

std::int64_t FilterShape::padded_group() const {
  return round_up(filters / groups, groups == 1 || has_groups_in_lanes() ? 1 : panel_shape().lanes);
}

const float* Filters::strip(std::int64_t column) const {
  const PanelShape panel = panel_shape();
  const std::int64_t index = column / panel.lanes % panel.strips;
  if (wide == nullptr)
    return reinterpret_cast<const float*>(narrow->block_at(0, column) + index * narrow->pitch());
  const PackedMatrix::Panel found = wide->panel(0, column);
  return found.data + index * found.pitch;
}

bool winograd_takes(const Windows& w, std::int64_t groups) {
  using Sizes = Windows::Sizes;
  return groups == 1 && w.kernel == Sizes{1, 3, 3} && w.strides == Sizes{1, 1, 1} &&
         w.dilations == Sizes{1, 1, 1} && w.image[0] == 1 && w.result[0] == 1;
}

bool suits_winograd(const Windows& w, const FilterShape& shape) {
  if (!winograd_takes(w, shape.groups)) return false;
  // In multiply-adds of a vector, for one image. The overheads were measured on Zen 5.
  constexpr std::int64_t kTileProducts = 44;
  constexpr std::int64_t kTileTransform = 240;
  const std::int64_t lanes = panel_shape().lanes;
  const std::int64_t strips = ceil_div(shape.filters, lanes);
  const std::int64_t tiles = ceil_div(w.result[1], 4) * ceil_div(w.result[2], 4);
  return round_up(tiles, 4) * kTileProducts * shape.channels * strips +
             tiles * kTileTransform * (ceil_div(shape.channels, lanes) + strips) <
         w.positions() * 8 * shape.channels * strips;
}

}  // namespace tw::kernels
