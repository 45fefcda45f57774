// Products with kBF16Pairs. A pair stands where a float would, so the float32 product's inner loop
// serves, with the processor's dot product in place of its multiply-add.

#include "support/arithmetic.h"
#include "support/error.h"
#include "targets/cpu/kernels/product_parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/pair_product.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/kernels/narrow_panel-inl.h"
#include "targets/cpu/kernels/pairs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {

#if TW_HAS_AVX512 || TW_HAS_NEON

namespace {

/// More would leave the L2 cache too little room for the left operand.
constexpr std::int64_t kMostPairs = 768;

}  // namespace

void multiply_pairs(const Linear& p) {
  const NarrowMatrix& matrix = *p.narrow;
  const RowTiles<kStrips> tiles(p.rows);
  const std::int64_t pairs = ceil_div(p.inner, 2);
  const std::int64_t most = tiles.count() == 1 ? pairs : kMostPairs;
  const std::int64_t pitch = round_up(std::min(most, pairs), 32) + 16;  // An odd number of lines.
  thread_local AlignedFloats scratch;
  float* const left = scratch.at_least(p.rows * (pitch + kWidth));
  const MutableMatrix narrow_sums{left + p.rows * pitch, kWidth};

  for (std::int64_t first = 0; first < pairs; first += most) {
    const std::int64_t depth = std::min(most, pairs - first);
    for (std::int64_t row = 0; row < p.rows; ++row)
      pair_along_row(p.left.from(row, 2 * first), std::min(2 * depth, p.inner - 2 * first),
                     left + row * pitch);
    const auto panel_at = [&](std::int64_t column) {
      return reinterpret_cast<const float*>(
          matrix.block_at(2 * first, p.first_packed_column + column));
    };
    for (std::int64_t column = 0; column < p.columns; column += kWidth) {
      const std::int64_t width = std::min(kWidth, p.columns - column);
      const MutableMatrix sums = width == kWidth ? p.out.from(0, column) : narrow_sums;
      std::array<float, kWidth> bias{};
      if (p.bias != nullptr) std::copy_n(p.bias + column, width, bias.data());
      const auto multiply = [&]<class Panel>(Panel panel) HWY_ATTR {
        tiles.multiply(
            PanelPass<OfPairs<Panel>, std::int64_t, Fixed<1>>{left,
                                                              pitch,
                                                              {},
                                                              {panel},
                                                              depth,
                                                              first == 0 ? bias.data() : sums.data,
                                                              first == 0 ? 0 : sums.row_stride,
                                                              sums.data,
                                                              sums.row_stride});
      };
      const std::int64_t apart = matrix.pitch() / 4;
      const float* next = panel_at(column + kWidth < p.columns ? column + kWidth : column);
      tiles.count() == 1 ? multiply(StreamedPanel{panel_at(column), apart})
                         : multiply(StripedPanel{panel_at(column), apart, next, apart,
                                                 ceil_div(2 * kLanes, tiles.count())});
      if (width < kWidth && first + depth == pairs)
        copy(p.rows, width, {sums.data, kWidth}, p.out.from(0, column));
    }
  }
}

#else

void multiply_pairs(const Linear& /*product*/) {
  throw InternalError("this processor cannot multiply pairs");
}

#endif

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(multiply_pairs);

void pair_product(const Linear& product) { HWY_DYNAMIC_DISPATCH(multiply_pairs)(product); }

}  // namespace tw::kernels
#endif
