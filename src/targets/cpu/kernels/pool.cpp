// Pools and depthwise convolutions. A patch here holds only a pointer to each pixel.

#include "support/arithmetic.h"
#include "targets/cpu/kernels/images.h"
#include "targets/cpu/kernels/patch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/pool.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

enum class Way : std::uint8_t { kWeighted, kSum, kMax };
constexpr std::int64_t kMostRows = 512;
/// How far ahead pixels are fetched. The hardware does not follow a walk across their channels.
constexpr int kPixelsAhead = 18;

// NOLINTBEGIN(modernize-avoid-c-arrays): see panel-inl.h.
/// One block of rows.
struct Pooling {
  const Patch& patch;
  const float* const* pixels;
  Matrix weights;
  std::int64_t columns;
  const float* bias;
  Tail tail;
  MutableMatrix out;

  template <int kRows>
  HWY_INLINE void put(V (&sums)[kRows], std::int64_t row, std::int64_t column,
                      const FirstLanes& lanes) const {
    if (bias != nullptr) {
      const V shift = lanes.load(bias + column);
#pragma GCC unroll 8
      for (V& sum : sums) sum = hn::Add(sum, shift);
    }
    finish_tile<kRows, 1>(sums, tail.from(row, column), lanes);
    const MutableMatrix to = out.from(row, column);
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      lanes.store(sums[i], to.data + i * to.row_stride);
      __builtin_prefetch(to.data + (2 * kRows + i) * to.row_stride, 1);
    }
  }

  /// For any windows.
  template <Way kWay, int kRows>
  HWY_NOINLINE void reduce_rows(std::int64_t row) const {
    const float* const* windows[kRows];
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) windows[i] = pixels + patch.corners[row + i];
    for (std::int64_t column = 0; column < columns; column += kLanes) {
      const FirstLanes lanes(columns - column);
      V sums[kRows];
#pragma GCC unroll 8
      for (V& sum : sums) sum = splat(kWay == Way::kMax ? -kInfinity : 0);
      std::int64_t at = column;
      for (const std::int64_t tap : patch.taps) {
        const V weight = kWay == Way::kWeighted ? lanes.load(weights.data + at) : splat(1);
        at += weights.row_stride;
#pragma GCC unroll 8
        for (int i = 0; i < kRows; ++i) {
          const V x = lanes.load(windows[i][tap] + column);
          sums[i] = kWay == Way::kMax   ? maximum(sums[i], x)
                    : kWay == Way::kSum ? hn::Add(sums[i], x)
                                        : hn::MulAdd(x, weight, sums[i]);
        }
      }
      put(sums, row, column, lanes);
    }
  }

  template <Way kWay>
  void reduce(std::int64_t first, std::int64_t end) const {
    constexpr int kRows = 6;
    if (end - first < kRows) {
      for (std::int64_t row = first; row < end; ++row) reduce_rows<kWay, 1>(row);
      return;
    }
    // The last rows may overlap those before them, which only writes some results twice.
    for (std::int64_t row = first; row < end; row += kRows)
      reduce_rows<kWay, kRows>(std::min(row, end - kRows));
  }

  /// For neighbours in one line, whose windows share their loads.
  template <int kTaps, int kStride, int kRows>
  HWY_NOINLINE void slide_rows(std::int64_t row) const {
    const float* const* window = pixels + patch.corners[row];
    const std::span<const std::int64_t> taps = patch.taps;
    const Matrix all_weights = weights;
    for (std::int64_t column = 0; column < columns; column += kLanes) {
      const FirstLanes lanes(columns - column);
      V sums[kRows];
#pragma GCC unroll 8
      for (V& sum : sums) sum = splat(0);
      const float* own = all_weights.data + column;
      for (std::size_t first = 0; first < taps.size(); first += kTaps) {
        const float* const* line = window + taps[first];
        if (first + std::size_t{kStride} * kTaps >=
            taps.size()) {  // No earlier row has read this line.
#pragma GCC unroll 16
          for (int place = 0; place < kRows * kStride; ++place)
            __builtin_prefetch(line[kPixelsAhead + place] + column);
        }
        V weight[kTaps];
#pragma GCC unroll 7
        for (int tap = 0; tap < kTaps; ++tap, own += all_weights.row_stride)
          weight[tap] = lanes.load(own);
#pragma GCC unroll 32
        for (int place = 0; place < (kRows - 1) * kStride + kTaps; ++place) {
          const V x = lanes.load(line[place] + column);
#pragma GCC unroll 8
          for (int i = 0; i < kRows; ++i) {
            const int tap = place - i * kStride;
            if (tap >= 0 && tap < kTaps) sums[i] = hn::MulAdd(x, weight[tap], sums[i]);
          }
        }
      }
      put(sums, row, column, lanes);
    }
  }

  template <int kTaps, int kStride>
  void slide(std::int64_t first, std::int64_t end) const {
    const std::int64_t count = end - first;
    if (count < 7) return reduce<Way::kWeighted>(first, end);
    if (count >= 8 && round_up(count, 8) <= round_up(count, 7)) {
      for (std::int64_t row = first; row < end; row += 8)
        slide_rows<kTaps, kStride, 8>(std::min(row, end - 8));
    } else {
      for (std::int64_t row = first; row < end; row += 7)
        slide_rows<kTaps, kStride, 7>(std::min(row, end - 7));
    }
  }
};
// NOLINTEND(modernize-avoid-c-arrays)

using Slide = void (Pooling::*)(std::int64_t first, std::int64_t end) const;

/// Null if there is none for these windows.
Slide slide_for(const Windows& w) {
  if (w.dilations[2] != 1 || w.strides[2] > 2 || w.result[2] < 7) return nullptr;
  const bool skips = w.strides[2] == 2;
  switch (w.kernel[2]) {
    case 3: return skips ? &Pooling::slide<3, 2> : &Pooling::slide<3, 1>;
    case 5: return skips ? &Pooling::slide<5, 2> : &Pooling::slide<5, 1>;
    case 7: return skips ? &Pooling::slide<7, 2> : &Pooling::slide<7, 1>;
    default: return nullptr;
  }
}

}  // namespace

void pool_tile(const ImageTile& tile, Reduction reduction, Matrix weights) {
  thread_local Patch patch;
  thread_local std::vector<const float*> pixels;
  thread_local std::vector<float> padding;
  padding.assign(tile.columns, reduction == Reduction::kMax ? -kInfinity : 0);
  const Windows& w = tile.windows;
  const Slide slide = weights.data != nullptr ? slide_for(w) : nullptr;
  // A block that ends within a long line would take in all of it.
  const std::int64_t most_rows = w.result[2] * 2 > kMostRows ? 0 : kMostRows;
  for_each_block(
      w, tile.first_row, tile.rows, most_rows, [&](std::int64_t first_row, std::int64_t rows) {
        patch.lay_out(w, first_row, rows);
        pixels.resize(patch.entries + kPixelsAhead);
        std::fill_n(pixels.rbegin(), kPixelsAhead, padding.data());
        for (const Patch::Run& run : patch.runs) {
          const bool is_padding = run.pixel == Patch::Run::kPadding;
          const float* pixel = is_padding ? padding.data() : tile.image.from(run.pixel, 0).data;
          const std::int64_t step = is_padding ? 0 : tile.image.row_stride;
          for (const float*& entry : std::span(pixels).subspan(run.entry, run.count))
            entry = std::exchange(pixel, pixel + step);
        }
        const std::int64_t own = first_row - tile.first_row;
        const Pooling block{patch,
                            pixels.data(),
                            weights,
                            tile.columns,
                            tile.bias,
                            tile.tail.from(own, 0),
                            tile.out.from(own, 0)};
        if (slide != nullptr && patch.is_box) {
          for (std::int64_t row = 0, end = w.result[2] - first_row % w.result[2]; row < rows;
               row = std::exchange(end, end + w.result[2]))
            (block.*slide)(row, std::min(end, rows));
        } else if (weights.data != nullptr) {
          block.reduce<Way::kWeighted>(0, rows);
        } else {
          reduction == Reduction::kMax ? block.reduce<Way::kMax>(0, rows)
                                       : block.reduce<Way::kSum>(0, rows);
        }
      });
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(pool_tile);

void pool(const ImageTile& tile, Reduction reduction, Matrix weights) {
  HWY_DYNAMIC_DISPATCH(pool_tile)(tile, reduction, weights);
}

}  // namespace tw::kernels
#endif
