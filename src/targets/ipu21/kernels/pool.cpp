#include "targets/ipu21/kernels/pool.h"

#include <algorithm>
#include <cmath>

#include "targets/ipu21/kernels/float_matrix.h"

namespace tw::kernels {

void pool(const Extent& extent, const ipu::Window& window, bool maximum, float scale,
          const Input& x, const Output& out) {
  FloatMatrix values(extent.dtype, window.inputs(), extent.columns, x);
  FloatMatrix results(extent.rows, extent.columns, maximum ? -HUGE_VALF : 0);
  const auto combine = [&](float so_far, float value) {
    if (!maximum) return so_far + scale * value;
    return value > so_far || std::isnan(value) ? value : so_far;
  };
  for (std::int64_t tap = 0; tap < window.taps(); ++tap) {
    window.for_each_source(tap, [&](std::int64_t output, std::optional<std::int64_t> input) {
      if (input)
        std::ranges::transform(results[output], values[*input], results[output].begin(), combine);
    });
  }
  results.write(extent, out);
}

}  // namespace tw::kernels
