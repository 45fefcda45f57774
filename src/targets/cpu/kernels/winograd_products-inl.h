// The 36 products of Winograd's convolution, compiled once for each instruction set. Transformed
// filters would take four times the memory and its bandwidth, so they are transformed as they are
// read. The best way to do that depends on the number of registers.

#if defined(TW_KERNELS_WINOGRAD_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TW_KERNELS_WINOGRAD_PRODUCTS_INL_H
#undef TW_KERNELS_WINOGRAD_PRODUCTS_INL_H
#else
#define TW_KERNELS_WINOGRAD_PRODUCTS_INL_H
#endif

#include "support/arithmetic.h"
#include "targets/cpu/kernels/images.h"
#include "targets/cpu/kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {

/// A transformed tile has so many lines, each of so many places.
inline constexpr int kSide = 6;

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

/// One line of the transform down, of [taps][channels] vectors. Calls `put(channel, a, b, c)`.
template <int kLine, class Put>
HWY_NOINLINE void transform_filters_down(const float* from, std::int64_t tap_pitch,
                                         std::int64_t channels, Put put) {
  for (std::int64_t channel = 0; channel < channels; ++channel, from += kLanes) {
    const auto down = [&](int x) HWY_ATTR {
      const auto tap = [&](int y) HWY_ATTR { return load(from + (3 * y + x) * tap_pitch); };
      return transform_filter(kLine, tap(0), tap(1), tap(2));
    };
    put(channel, down(0), down(1), down(2));
  }
}

/// Some channels of some filters, from a whole vector of them on.
struct FilterBlock {
  const Filters& filters;
  std::int64_t column, columns;
  std::int64_t channel, channels;

  std::int64_t tap_pitch() const { return filters.shape.channels * kLanes; }
  const float* strip(std::int64_t index) const {
    return filters.strip(column + index * kLanes) + channel * kLanes;
  }
  template <class Put>
  void transform_down(std::int64_t index, std::int64_t line, Put put) const {
    constexpr std::array kLines{transform_filters_down<0, Put>, transform_filters_down<1, Put>,
                                transform_filters_down<2, Put>, transform_filters_down<3, Put>,
                                transform_filters_down<4, Put>, transform_filters_down<5, Put>};
    kLines[line](strip(index), tap_pitch(), channels, put);
  }
};

/// What a thread keeps of some tiles, and its room for a line of transformed filters.
template <class Layout>
struct WinogradMemory {
  Layout of_pixels, of_sums;
  float* pixels = nullptr;
  float* sums = nullptr;
  float* filters = nullptr;
};

/// With 32 registers. A group of tiles has the sums of a whole line in them, for one vector of
/// filters, which are transformed across on their way there.
struct ProductsByLine {
  static constexpr int kGroup = kSums / kSide;
  static constexpr std::int64_t kMostTiles = 32;
  static constexpr std::int64_t kMostVectors = 1;
  static constexpr std::int64_t kMostChannels = 128;  // A line of them stays in the L1 cache.
  static constexpr std::int64_t kFilterFloats = 3 * kMostChannels * kLanes;

  /// Of transformed pixels or sums: [group][line][vector][place][tile][lane].
  struct Layout {
    static constexpr std::int64_t place_pitch = kGroup * kLanes;
    static constexpr std::int64_t vector_pitch = kSide * place_pitch;
    std::int64_t line_pitch;
    std::int64_t floats;

    Layout(std::int64_t tiles, std::int64_t vectors)
        : line_pitch(vectors * vector_pitch), floats(start_of(tiles)) {}
    std::int64_t start_of(std::int64_t tile) const {
      return tile / kGroup * kSide * line_pitch + tile % kGroup * kLanes;
    }
  };

  // NOLINTBEGIN(modernize-avoid-c-arrays): see panel-inl.h.
  /// Adds these channels to one line of a group's sums. Meanwhile it may fetch two taps of filters.
  template <bool kFetches>
  HWY_NOINLINE static void multiply_line(const float* pixels, const float* filters,
                                         std::int64_t channels, bool is_first, float* to,
                                         const float* ahead, std::int64_t tap_pitch) {
    V sums[kSide * kGroup];
#pragma GCC unroll 24
    for (int i = 0; i < kSide * kGroup; ++i) sums[i] = is_first ? splat(0) : load(to + i * kLanes);
    for (; channels > 0; channels -= kLanes, pixels += Layout::vector_pitch) {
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

  // NOLINTEND(modernize-avoid-c-arrays)

  /// Adds a block's products to the sums, and meanwhile fetches the next block.
  static void add(const FilterBlock& block, const FilterBlock& next,
                  const WinogradMemory<Layout>& at, std::int64_t tiles) {
    const float* const pixels = at.pixels + block.channel / kLanes * Layout::vector_pitch;
    const float* const ahead = next.strip(0);
    const std::int64_t tap_pitch = block.tap_pitch();
    for (std::int64_t line = 0; line < kSide; ++line) {
      block.transform_down(0, line, [to = at.filters](std::int64_t i, V a, V b, V c) HWY_ATTR {
        store(a, to + 3 * i * kLanes);
        store(b, to + (3 * i + 1) * kLanes);
        store(c, to + (3 * i + 2) * kLanes);
      });
      for (std::int64_t group = 0; group * kGroup < tiles; ++group) {
        const std::int64_t call = group * kSide + line;
        // The first five calls fetch the next nine taps.
        const auto multiply = call < 5 ? multiply_line<true> : multiply_line<false>;
        multiply(pixels + call * at.of_pixels.line_pitch, at.filters, block.channels,
                 block.channel == 0, at.sums + call * at.of_sums.line_pitch,
                 ahead + std::min<std::int64_t>(2 * call, 7) * tap_pitch, tap_pitch);
      }
    }
  }
};

/// With 16 registers, which leave no room for a transform. A line of filters is transformed whole,
/// and each of its places is then the panel of a plain product.
struct ProductsByPlace {
  static constexpr int kGroup = 1;
  static constexpr std::int64_t kMostTiles = 64;
  static constexpr std::int64_t kMostVectors = StripedPanel::kVectors;
  static constexpr std::int64_t kMostChannels = 128;
  static constexpr std::int64_t kStripPitch = (kMostChannels + 2) * kLanes;
  static constexpr std::int64_t kFilterFloats = kSide * kMostVectors * kStripPitch;

  /// Of transformed pixels or sums: [line][place][tile][vector][lane].
  struct Layout {
    static constexpr std::int64_t vector_pitch = kLanes;
    std::int64_t tile_pitch, place_pitch, line_pitch, floats;

    /// Places lie an odd number of cache lines apart, or they would compete for a few cache sets.
    Layout(std::int64_t tiles, std::int64_t vectors)
        : tile_pitch(vectors * kLanes),
          place_pitch(round_up(tiles * tile_pitch, 32) + 16),
          line_pitch(kSide * place_pitch),
          floats(kSide * line_pitch) {}
    std::int64_t start_of(std::int64_t tile) const { return tile * tile_pitch; }
  };

  static void add(const FilterBlock& block, const FilterBlock& next,
                  const WinogradMemory<Layout>& at, std::int64_t tiles) {
    if (block.columns > 2 * kLanes) return add_strips<3>(block, next, at, tiles);
    (block.columns > kLanes ? add_strips<2> : add_strips<1>)(block, next, at, tiles);
  }

  template <int kVectors>
  static void add_strips(const FilterBlock& block, const FilterBlock& next,
                         const WinogradMemory<Layout>& at, std::int64_t tiles) {
    static constexpr std::array<float, kVectors * kLanes> kZeros{};
    constexpr std::int64_t kPanel = kVectors * kStripPitch;
    const RowTiles<kVectors> rows(tiles);
    const bool is_first = block.channel == 0;
    for (std::int64_t line = 0; line < kSide; ++line) {
      for (int strip = 0; strip < kVectors; ++strip) {
        float* const to = at.filters + strip * kStripPitch;
        block.transform_down(strip, line, [to](std::int64_t i, V a, V b, V c) HWY_ATTR {
#pragma GCC unroll 6
          for (int place = 0; place < kSide; ++place)
            store(transform_filter(place, a, b, c), to + place * kPanel + i * kLanes);
        });
      }
      for (std::int64_t place = 0; place < kSide; ++place) {
        // Each call fetches a quarter of three taps of one strip.
        const std::int64_t call = line * kSide + place;
        const float* const ahead = next.strip(std::min(call / 12, (next.columns - 1) / kLanes)) +
                                   call / 4 % 3 * next.tap_pitch() +
                                   call % 4 * next.channels * kLanes / 4;
        float* const sums = at.sums + call * at.of_sums.place_pitch;
        rows.multiply(PanelPass<FewerStrips<kVectors>, std::int64_t, Fixed<1>>{
            .left = at.pixels + call * at.of_pixels.place_pitch + block.channel,
            .row_stride = at.of_pixels.tile_pitch,
            .column_stride = {},
            .panel = {{at.filters + place * kPanel, kStripPitch, ahead, 3 * next.tap_pitch(),
                       ceil_div(kLanes / 2, rows.count())}},
            .depth = block.channels,
            .start = is_first ? kZeros.data() : sums,
            .start_pitch = is_first ? 0 : at.of_sums.tile_pitch,
            .out = sums,
            .out_pitch = at.of_sums.tile_pitch});
      }
    }
  }
};

using WinogradProducts = std::conditional_t<kSums >= 4 * kSide, ProductsByLine, ProductsByPlace>;

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
