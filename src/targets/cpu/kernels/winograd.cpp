// F(4 x 4, 3 x 3) of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks". A tile of
// 6 x 6 pixels and a filter are each transformed to 36 values. Their products, summed over the
// channels, transform back to 4 x 4 results.
//
// Transformed filters would take four times the memory and its bandwidth. So they are transformed
// as they are read: down into a small buffer, and across in registers.

#include <vector>

#include "support/arithmetic.h"
#include "targets/cpu/kernels/images.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/winograd.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

// NOLINTBEGIN(modernize-avoid-c-arrays): see panel-inl.h.

constexpr int kSide = 6;
constexpr int kResults = kWinogradLines;
/// A group of tiles has the sums of one of its six lines in registers.
constexpr int kGroup = kSums / kSide;
/// Floats in one line of a group, for one vector of channels or filters: [place][tile][lane].
constexpr std::int64_t kGroupLine = kSide * kGroup * kLanes;
/// One line of their filters stays in the L1 cache.
constexpr std::int64_t kMostChannels = 128;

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

/// The filter's polynomial at 0, 1, -1, 2, -2 and infinity. `transform_sums` has the factors.
HWY_INLINE V transform_filter(int place, V a, V b, V c) {
  switch (place) {
    case 0: return a;
    case 1: return hn::Add(hn::Add(a, c), b);
    case 2: return hn::Sub(hn::Add(a, c), b);
    case 3: return hn::MulAdd(splat(2), b, hn::MulAdd(splat(4), c, a));
    case 4: return hn::NegMulAdd(splat(2), b, hn::MulAdd(splat(4), c, a));
    default: return c;
  }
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

/// One line of the transform down, of [taps][channels] vectors, as [channels][3].
template <int kLine>
HWY_NOINLINE void transform_filters_down(const float* from, std::int64_t tap_pitch,
                                         std::int64_t channels, float* to) {
  for (const float* end = from + channels * kLanes; from != end; from += kLanes, to += 3 * kLanes) {
#pragma GCC unroll 3
    for (int x = 0; x < 3; ++x) {
      const auto tap = [&](int y) HWY_ATTR { return load(from + (3 * y + x) * tap_pitch); };
      store(transform_filter(kLine, tap(0), tap(1), tap(2)), to + x * kLanes);
    }
  }
}

/// Adds these channels to one line of a group's sums. Meanwhile it may fetch two taps of filters.
template <bool kFetches>
HWY_NOINLINE void multiply_line(const float* pixels, const float* filters, std::int64_t channels,
                                bool is_first, float* to, const float* ahead,
                                std::int64_t tap_pitch) {
  V sums[kSide * kGroup];
#pragma GCC unroll 24
  for (int i = 0; i < kSide * kGroup; ++i) sums[i] = is_first ? splat(0) : load(to + i * kLanes);
  for (; channels > 0; channels -= kLanes, pixels += kGroupLine) {
    for (const float *pixel = pixels, *end = pixels + std::min(channels, kLanes); pixel != end;
         ++pixel, filters += 3 * kLanes) {
      if constexpr (kFetches) {
        __builtin_prefetch(ahead, 0, 2);
        __builtin_prefetch(ahead + tap_pitch, 0, 2);
        ahead += kLanes;
      }
      const V a = load(filters);
      const V b = load(filters + kLanes);
      const V c = load(filters + 2 * kLanes);
#pragma GCC unroll 24
      for (int i = 0; i < kSide * kGroup; ++i)
        sums[i] =
            hn::MulAdd(splat(pixel[i * kLanes]), transform_filter(i / kGroup, a, b, c), sums[i]);
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < kSide * kGroup; ++i) store(sums[i], to + i * kLanes);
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
    // The transformed pixels stay in the L2 cache, while every strip of filters reads them.
    const std::int64_t fitting = second_cache_bytes() * 2 / 5 / (kSide * vectors_ * kGroupLine * 4);
    const std::int64_t most = std::clamp<std::int64_t>(fitting, 16 / kGroup, 32 / kGroup);
    const std::int64_t first = band_of(tile_.first_row) * across_;
    const std::int64_t end = (band_of(tile_.first_row + tile_.rows - 1) + 1) * across_;
    const std::int64_t all_groups = ceil_div(end - first, kGroup);
    const std::int64_t groups = ceil_div(all_groups, ceil_div(all_groups, most));

    thread_local AlignedFloats scratch;
    pixels_ = scratch.at_least(groups * kSide * (vectors_ + 1) * kGroupLine +
                               (3 * kMostChannels + vectors_) * kLanes);
    sums_ = pixels_ + groups * kSide * vectors_ * kGroupLine;
    filters_ = sums_ + groups * kSide * kGroupLine;
    float* const zeros = filters_ + 3 * kMostChannels * kLanes;
    std::fill_n(zeros, vectors_ * kLanes, 0.0F);
    zeros_ = zeros;

    for (std::int64_t tile = first; tile < end; tile += groups * kGroup) {
      const std::int64_t count = std::min(groups * kGroup, end - tile);
      std::array<Corner, 32> corners{};
      for (std::int64_t i = 0; i < round_up(count, kGroup); ++i) {
        corners[i] = corner_of(std::min(tile + i, end - 1));
        transform_tile(corners[i], i);
      }
      for (std::int64_t column = 0; column < tile_.columns; column += kLanes) {
        multiply(column, ceil_div(count, kGroup));
        for (std::int64_t i = 0; i < count; ++i) finish(corners[i], i, column);
      }
    }
  }

 private:
  /// A tile's first result.
  struct Corner {
    std::int64_t batch, y, x;
  };
  using Pixels = std::array<const float*, std::size_t{kSide} * kSide>;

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

  /// Into [group][line][vector of channels].
  HWY_NOINLINE void transform_tile(const Corner& corner, std::int64_t index) const {
    const Pixels pixels = pixels_of(corner);
    const std::int64_t line_pitch = vectors_ * kGroupLine;
    float* to = pixels_ + index / kGroup * kSide * line_pitch + index % kGroup * kLanes;
    for (std::int64_t channel = 0, end = channels_; channel < end;
         channel += kLanes, to += kGroupLine) {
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
        for (int x = 0; x < kSide; ++x) store(line[x], to + y * line_pitch + x * kGroup * kLanes);
      }
    }
  }

  const float* strip(std::int64_t column) const {
    return c_.filters.strip(c_.first_column + column);
  }

  void multiply(std::int64_t column, std::int64_t groups) const {
    constexpr std::array kDown{transform_filters_down<0>, transform_filters_down<1>,
                               transform_filters_down<2>, transform_filters_down<3>,
                               transform_filters_down<4>, transform_filters_down<5>};
    const std::int64_t tap_pitch = channels_ * kLanes;
    const std::int64_t depth = ceil_div(vectors_, ceil_div(channels_, kMostChannels)) * kLanes;
    const float* const own = strip(column);
    for (std::int64_t first = 0; first < channels_; first += depth) {
      const std::int64_t count = std::min(depth, channels_ - first);
      const float* next = first + depth < channels_
                              ? own + (first + depth) * kLanes
                              : strip(column + kLanes < tile_.columns ? column + kLanes : 0);
      for (std::int64_t line = 0; line < kSide; ++line) {
        kDown[line](own + first * kLanes, tap_pitch, count, filters_);
        for (std::int64_t group = 0; group < groups; ++group) {
          // The first five calls fetch the next nine taps.
          const std::int64_t call = group * kSide + line;
          (call < 5
               ? multiply_line<true>
               : multiply_line<false>)(pixels_ + (call * vectors_ + first / kLanes) * kGroupLine,
                                       filters_, count, first == 0, sums_ + call * kGroupLine,
                                       next + std::min<std::int64_t>(2 * call, 7) * tap_pitch,
                                       tap_pitch);
        }
      }
    }
  }

  HWY_NOINLINE void finish(const Corner& corner, std::int64_t index, std::int64_t column) const {
    const float* sums = sums_ + index / kGroup * kSide * kGroupLine + index % kGroup * kLanes;
    V columns[kSide][kResults];
#pragma GCC unroll 6
    for (int x = 0; x < kSide; ++x) {
      V m[kSide];
#pragma GCC unroll 6
      for (int y = 0; y < kSide; ++y) m[y] = load(sums + y * kGroupLine + x * kGroup * kLanes);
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
    const float* weights = strip(column);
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
  float* pixels_ = nullptr;
  float* sums_ = nullptr;
  float* filters_ = nullptr;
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
