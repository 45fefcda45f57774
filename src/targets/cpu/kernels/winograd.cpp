// F(4 x 4, 3 x 3) of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks". A tile of
// 6 x 6 pixels and a filter are each transformed to 36 values. Their products, summed over the
// channels, transform back to 4 x 4 results.

#include "support/arithmetic.h"
#include "targets/cpu/kernels/images.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/winograd.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/kernels/winograd_products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

// NOLINTBEGIN(modernize-avoid-c-arrays): see panel-inl.h.

constexpr int kResults = kWinogradLines;

HWY_INLINE void transform_pixels(const V (&d)[kSide], V (&to)[kSide]) {
  const V even = hn::NegMulAdd(splat(4), d[2], d[4]);
  const V odd = hn::NegMulAdd(splat(4), d[1], d[3]);
  const V outer = hn::Sub(d[4], d[2]);
  const V inner = hn::Sub(d[3], d[1]);
  to[0] = hn::MulAdd(splat(4), hn::Sub(d[0], d[2]), outer);
  to[1] = hn::Add(even, odd);
  to[2] = hn::Sub(even, odd);
  to[3] = hn::MulAdd(splat(2), inner, outer);
  to[4] = hn::NegMulAdd(splat(2), inner, outer);
  to[5] = hn::NegMulAdd(splat(4), inner, hn::Sub(d[5], d[3]));
}

HWY_INLINE void transform_sums(const V (&m)[kSide], V (&to)[kResults]) {
  const V near_sum = hn::Mul(hn::Add(m[1], m[2]), splat(-1.0F / 6));
  const V near_difference = hn::Mul(hn::Sub(m[1], m[2]), splat(-1.0F / 6));
  const V far_sum = hn::Add(m[3], m[4]);
  const V far_difference = hn::Sub(m[3], m[4]);
  to[0] = hn::MulAdd(m[0], splat(0.25F), hn::MulAdd(far_sum, splat(1.0F / 24), near_sum));
  to[1] = hn::MulAdd(far_difference, splat(1.0F / 12), near_difference);
  to[2] = hn::MulAdd(far_sum, splat(1.0F / 6), near_sum);
  to[3] = hn::Add(hn::MulAdd(far_difference, splat(1.0F / 3), near_difference), m[5]);
}

class Winograd {
 public:
  explicit Winograd(const Convolution& convolution)
      : c_(convolution),
        tile_(convolution.tile),
        w_(tile_.windows),
        channels_(c_.filters.shape.channels),
        vectors_(ceil_div(channels_, kLanes)),
        across_(ceil_div(w_.result[2], kResults)),
        down_(ceil_div(w_.result[1], kResults)) {}

  void run() {
    const std::int64_t first = band_of(tile_.first_row) * across_;
    const std::int64_t end = (band_of(tile_.first_row + tile_.rows - 1) + 1) * across_;
    const std::int64_t tiles = tiles_at_once(end - first);
    take_memory(tiles);
    for (std::int64_t tile = first; tile < end; tile += tiles) {
      const std::int64_t count = std::min(tiles, end - tile);
      std::array<Corner, Products::kMostTiles> corners{};
      for (std::int64_t i = 0; i < round_up(count, Products::kGroup); ++i) {
        corners[i] = corner_of(std::min(tile + i, end - 1));
        transform_tile(corners[i], i);
      }
      for (std::int64_t column = 0; column < tile_.columns;) {
        const std::int64_t width = multiply(column, count);
        for (std::int64_t i = 0; i < count; ++i) {
          for (std::int64_t vector = 0; vector * kLanes < width; ++vector)
            finish(corners[i], i, vector, column + vector * kLanes);
        }
        column += width;
      }
    }
  }

 private:
  using Products = WinogradProducts;
  using Layout = Products::Layout;
  /// A tile's first result.
  struct Corner {
    std::int64_t batch, y, x;
  };
  using Pixels = std::array<const float*, std::size_t{kSide} * kSide>;

  /// Their transformed pixels stay in the L2 cache, while every strip of filters reads them.
  std::int64_t tiles_at_once(std::int64_t all) const {
    constexpr std::int64_t kVectorOfTile = std::int64_t{kSide} * kSide * kVectorBytes;
    const std::int64_t fitting = second_cache_bytes() * 2 / 5 / (vectors_ * kVectorOfTile);
    const std::int64_t most = round_down(
        std::clamp(fitting, Products::kMostTiles / 2, Products::kMostTiles), Products::kGroup);
    return round_up(ceil_div(all, ceil_div(all, most)), Products::kGroup);
  }

  void take_memory(std::int64_t tiles) {
    thread_local AlignedFloats scratch;
    at_ = {Layout(tiles, vectors_), Layout(tiles, Products::kMostVectors)};
    at_.pixels = scratch.at_least(at_.of_pixels.floats + at_.of_sums.floats +
                                  Products::kFilterFloats + vectors_ * kLanes);
    at_.sums = at_.pixels + at_.of_pixels.floats;
    at_.filters = at_.sums + at_.of_sums.floats;
    float* const zeros = at_.filters + Products::kFilterFloats;
    std::fill_n(zeros, vectors_ * kLanes, 0.0F);
    zeros_ = zeros;
  }

  std::int64_t band_of(std::int64_t row) const {
    const Windows::Place place = w_.place_of(row);
    return place.batch * down_ + place.at[1] / kResults;
  }
  Corner corner_of(std::int64_t tile) const {
    return {tile / across_ / down_, tile / across_ % down_ * kResults, tile % across_ * kResults};
  }

  HWY_INLINE Pixels pixels_of(const Corner& corner) const {
    const std::int64_t top = corner.y - w_.pads[1];
    const std::int64_t left = corner.x - w_.pads[2];
    const std::int64_t first = w_.pixel_at(corner.batch, {0, top, left});
    Pixels pixels;
    for (int y = 0; y < kSide; ++y) {
      const bool has_line = top + y >= 0 && top + y < w_.image[1];
      for (int x = 0; x < kSide; ++x) {
        pixels[y * kSide + x] =
            has_line && left + x >= 0 && left + x < w_.image[2]
                ? tile_.image.data + (first + y * w_.image[2] + x) * tile_.image.row_stride
                : zeros_;
      }
    }
    return pixels;
  }

  HWY_NOINLINE void transform_tile(const Corner& corner, std::int64_t index) const {
    const Pixels pixels = pixels_of(corner);
    const Layout layout = at_.of_pixels;
    float* to = at_.pixels + layout.start_of(index);
    for (std::int64_t channel = 0, end = channels_; channel < end;
         channel += kLanes, to += Layout::vector_pitch) {
      const FirstLanes lanes(end - channel);
      V columns[kSide][kSide];
#pragma GCC unroll 6
      for (int x = 0; x < kSide; ++x) {
        V d[kSide];
#pragma GCC unroll 6
        for (int y = 0; y < kSide; ++y) d[y] = lanes.load(pixels[y * kSide + x] + channel);
        transform_pixels(d, columns[x]);
      }
#pragma GCC unroll 6
      for (int y = 0; y < kSide; ++y) {
        V d[kSide];
        V line[kSide];
#pragma GCC unroll 6
        for (int x = 0; x < kSide; ++x) d[x] = columns[x][y];
        transform_pixels(d, line);
#pragma GCC unroll 6
        for (int x = 0; x < kSide; ++x)
          store(line[x], to + y * layout.line_pitch + x * layout.place_pitch);
      }
    }
  }

  FilterBlock block_at(std::int64_t column, std::int64_t channel) const {
    const std::int64_t depth =
        ceil_div(vectors_, ceil_div(channels_, Products::kMostChannels)) * kLanes;
    const std::int64_t left = tile_.columns - column;
    return {c_.filters, c_.first_column + column,
            std::min(columns_at_once(left), Products::kMostVectors * kLanes), channel,
            std::min(depth, channels_ - channel)};
  }

  /// Makes the sums of some columns from this one on, and returns how many.
  std::int64_t multiply(std::int64_t column, std::int64_t tiles) const {
    const std::int64_t width = block_at(column, 0).columns;
    for (std::int64_t channel = 0; channel < channels_;) {
      const FilterBlock block = block_at(column, channel);
      channel += block.channels;
      Products::add(block,
                    channel < channels_ ? block_at(column, channel)
                                        : block_at((column + width) % tile_.columns, 0),
                    at_, tiles);
    }
    return width;
  }

  HWY_NOINLINE void finish(const Corner& corner, std::int64_t index, std::int64_t vector,
                           std::int64_t column) const {
    const Layout layout = at_.of_sums;
    const float* sums = at_.sums + layout.start_of(index) + vector * Layout::vector_pitch;
    V columns[kSide][kResults];
#pragma GCC unroll 6
    for (int x = 0; x < kSide; ++x) {
      V m[kSide];
#pragma GCC unroll 6
      for (int y = 0; y < kSide; ++y)
        m[y] = load(sums + y * layout.line_pitch + x * layout.place_pitch);
      transform_sums(m, columns[x]);
    }
    V results[kResults][kResults];
    V total = splat(0);
#pragma GCC unroll 4
    for (int y = 0; y < kResults; ++y) {
      V m[kSide];
#pragma GCC unroll 6
      for (int x = 0; x < kSide; ++x) m[x] = columns[x][y];
      transform_sums(m, results[y]);
      total = hn::Add(total, hn::Add(hn::Add(results[y][0], results[y][1]),
                                     hn::Add(results[y][2], results[y][3])));
    }
    // The transforms would spread an infinity or a NaN over results whose windows do not have it.
    if (HWY_UNLIKELY(!hn::AllTrue(kD, hn::IsFinite(total)))) return finish_directly(corner, column);
    put(results, corner, column);
  }

  HWY_NOINLINE void finish_directly(const Corner& corner, std::int64_t column) const {
    const Pixels pixels = pixels_of(corner);
    V results[kResults][kResults];
    for (auto& line : results) {
      for (V& result : line) result = splat(0);
    }
    const float* weights = c_.filters.strip(c_.first_column + column);
    for (int tap = 0; tap < 9; ++tap) {
      for (std::int64_t channel = 0; channel < channels_; ++channel, weights += kLanes) {
#pragma GCC unroll 16
        for (int i = 0; i < kResults * kResults; ++i) {
          const float x =
              pixels[(i / kResults + tap / 3) * kSide + i % kResults + tap % 3][channel];
          V& result = results[i / kResults][i % kResults];
          result = hn::MulAdd(splat(x), load(weights), result);
        }
      }
    }
    put(results, corner, column);
  }

  HWY_INLINE void put(V (&results)[kResults][kResults], const Corner& corner,
                      std::int64_t column) const {
    const FirstLanes lanes(tile_.columns - column);
    const V bias = tile_.bias != nullptr ? lanes.load(tile_.bias + column) : splat(0);
    const std::int64_t width = w_.result[2];
    const std::int64_t lines = w_.result[1] - corner.y;
    const std::int64_t places = width - corner.x;
    const std::int64_t row =
        (corner.batch * w_.result[1] + corner.y) * width + corner.x - tile_.first_row;
    const Tail tail = tile_.tail.from(row, column);
    const MutableMatrix out = tile_.out.from(row, column);
#pragma GCC unroll 16
    for (int i = 0; i < kResults * kResults; ++i) {
      const int y = i / kResults;
      const int x = i % kResults;
      if (y >= lines || x >= places) continue;
      V sum = hn::Add(results[y][x], bias);
      finish_tile<1, 1>(&sum, tail.from(y * width + x, 0), lanes);
      lanes.store(sum, out.data + (y * width + x) * out.row_stride);
    }
  }

  const Convolution& c_;
  const ImageTile& tile_;
  const Windows& w_;
  const std::int64_t channels_;
  const std::int64_t vectors_;  // Of a pixel.
  const std::int64_t across_;   // Tiles in a band.
  const std::int64_t down_;     // Bands in an image.
  WinogradMemory<Layout> at_{{0, 0}, {0, 0}};
  const float* zeros_ = nullptr;
};

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace

void run_winograd(const Convolution& convolution) { Winograd(convolution).run(); }

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(run_winograd);

void convolve_by_winograd(const Convolution& convolution) {
  HWY_DYNAMIC_DISPATCH(run_winograd)(convolution);
}

}  // namespace tw::kernels
#endif
