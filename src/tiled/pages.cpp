#include "tiled/pages.h"

#include <algorithm>
#include <array>

#include "support/arithmetic.h"

namespace tw::tiled {

PageGroups::PageGroups(std::span<const CacheShape> layers) {
  // A model with only recurrent layers has one empty group, whose pages count its tokens.
  const std::int64_t all = std::max<std::int64_t>(std::ssize(layers), 1);
  const std::int64_t unbounded = all - std::ranges::count_if(layers, &CacheShape::window);
  // The largest groups in which at most one place in nine stays empty.
  std::int64_t size = all;
  while (round_up(unbounded, size) + round_up(all - unbounded, size) > all + all / 8) --size;
  full = static_cast<int>(ceil_div(unbounded, size));
  sliding = static_cast<int>(ceil_div(all - unbounded, size));

  std::array<std::int64_t, 2> next{0, full * size};
  for (const CacheShape& layer : layers) {
    of_layer.push_back(static_cast<int>(next[layer.window == 0 ? 0 : 1]++ / size));
    window = std::max(window, layer.window);
  }
}

}  // namespace tw::tiled
