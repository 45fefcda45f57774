#include "tiled/pages.h"

#include <algorithm>
#include <array>

#include "support/arithmetic.h"

namespace tw::tiled {

PageGroups::PageGroups(std::span<const CacheShape> layers) {
  const std::int64_t all = std::ssize(layers);
  const std::int64_t unbounded = std::ranges::count(layers, 0, &CacheShape::window);
  // The largest groups in which at most one place in nine stays empty.
  std::int64_t size = std::max<std::int64_t>(all, 1);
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
