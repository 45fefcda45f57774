// The inner loop of a direct convolution, compiled once for each instruction set. It reads each
// row's window where that lies in a patch, so no matrix of windows is ever made.

#if defined(TW_KERNELS_WINDOW_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TW_KERNELS_WINDOW_TILES_INL_H
#undef TW_KERNELS_WINDOW_TILES_INL_H
#else
#define TW_KERNELS_WINDOW_TILES_INL_H
#endif

#include <span>

#include "targets/cpu/kernels/narrow_panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {

/// Neighbouring words of a window, from its corner. A word is a float, a pair or four bytes.
struct Stretch {
  std::int64_t first, end;
};

/// out = start + some words of each row's window times up to three strips.
struct WindowPass {
  const float* patch;
  const std::int64_t* corners;  // In words.
  std::span<const Stretch> stretches;
  std::array<const float*, kStrips> strips;
  /// The strips that come next. The first tiles each fetch one.
  std::array<const float*, kStrips> next;
  std::int64_t columns;
  Matrix start;
  MutableMatrix out;
  Tail tail = {};
  /// Whether the results are far from this core, so that stores would wait for their lines.
  bool fetches_results = false;
  /// The same for so many words of each window, this far ahead.
  std::int64_t fetched_words = 0;
  std::int64_t fetch_distance = 0;
  /// If they are set, the sums are integers, and end as sum * scale + bias.
  const float* scales = nullptr;
  const float* biases = nullptr;
};

struct FloatDot {
  static HWY_INLINE V multiply_add(V x, V weights, V sums) { return hn::MulAdd(x, weights, sums); }
};

// NOLINTBEGIN(modernize-avoid-c-arrays): see panel-inl.h.
template <class Dot, int kRows, int kVectors>
HWY_NOINLINE void multiply_window_tile(const WindowPass& p, std::int64_t row, std::int64_t tile) {
  constexpr int kCount = kRows * kVectors;
  const FirstLanes last(p.columns - (kVectors - 1) * kLanes);
  V sums[kCount];
#pragma GCC unroll 24
  for (int i = 0; i < kCount; ++i) {
    const float* start =
        p.start.data + (row + i / kVectors) * p.start.row_stride + i % kVectors * kLanes;
    sums[i] = i % kVectors == kVectors - 1 ? last.load(start) : load(start);
  }
  if (p.fetches_results) {
#pragma GCC unroll 24
    for (int i = 0; i < kCount; ++i)
      __builtin_prefetch(
          p.out.data + (row + 2 * kRows + i / kVectors) * p.out.row_stride + i % kVectors * kLanes,
          1);
  }
  if (p.tail.addend.data != nullptr) {
#pragma GCC unroll 24
    for (int i = 0; i < kCount; ++i)
      __builtin_prefetch(p.tail.addend.data +
                         (row + kRows + i / kVectors) * p.tail.addend.row_stride +
                         i % kVectors * kLanes);
  }
  const float* windows[kRows];
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) windows[i] = p.patch + p.corners[row + i];
  for (std::int64_t k = p.stretches[0].first; k < p.stretches[0].first + p.fetched_words; k += 16) {
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) __builtin_prefetch(windows[i] + p.fetch_distance + k);
  }
  const float* weights = p.strips[0];
  std::ptrdiff_t apart[kVectors];
#pragma GCC unroll 3
  for (int j = 0; j < kVectors; ++j) apart[j] = j == 0 ? 0 : p.strips[j] - weights;
  const std::ptrdiff_t ahead = tile < kStrips ? p.next[tile] - weights : 0;
  for (const Stretch& stretch : p.stretches) {
    std::int64_t k = stretch.first;
    do {
      asm("" : "+r"(k), "+r"(weights));  // Or the compiler would step each pointer by itself.
      __builtin_prefetch(weights + ahead, 0, 2);
      V right[kVectors];
#pragma GCC unroll 3
      for (int j = 0; j < kVectors; ++j) right[j] = load(weights + apart[j]);
#pragma GCC unroll 24
      for (int i = 0; i < kCount; ++i)
        sums[i] = Dot::multiply_add(splat(windows[i / kVectors][k]), right[i % kVectors], sums[i]);
      weights += kLanes;
    } while (++k != stretch.end);
  }
  if constexpr (requires { Dot::kIsOfBytes; }) {
    if (p.scales != nullptr) {
#pragma GCC unroll 24
      for (int i = 0; i < kCount; ++i) {
        sums[i] = hn::MulAdd(to_floats(bits_of(sums[i])), load(p.scales + i % kVectors * kLanes),
                             load(p.biases + i % kVectors * kLanes));
      }
    }
  }
  finish_tile<kRows, kVectors>(sums, p.tail.from(row, 0), last);
  const MutableMatrix out = p.out.from(row, 0);
#pragma GCC unroll 24
  for (int i = 0; i < kCount; ++i) {
    float* to = out.data + i / kVectors * out.row_stride + i % kVectors * kLanes;
    i % kVectors == kVectors - 1 ? last.store(sums[i], to) : store(sums[i], to);
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

/// Tiles of the two tallest heights make up most counts of rows.
template <class Dot, int kVectors>
void multiply_window_rows(const WindowPass& p, std::int64_t rows) {
  constexpr int kTallest = std::min(kSums / kVectors, 8);  // Each row takes a pointer too.
  std::int64_t row = 0;
  for (std::int64_t left = rows, tile = 0; left > 0; left = rows - row, ++tile) {
    const auto take = [&]<int kRows>() HWY_ATTR {
      multiply_window_tile<Dot, kRows, kVectors>(p, row, tile);
      row += kRows;
    };
    const std::int64_t lower_tiles = (kTallest - left % kTallest) % kTallest;
    if (left >= kTallest && lower_tiles * (kTallest - 1) != left) {
      take.template operator()<kTallest>();
    } else if (left >= kTallest - 1) {
      take.template operator()<kTallest - 1>();
    } else if (left >= kTallest / 2) {
      take.template operator()<kTallest / 2>();
    } else {
      take.template operator()<1>();
    }
  }
}

template <class Dot>
void multiply_windows(const WindowPass& p, std::int64_t rows) {
  if (p.columns > 2 * kLanes) return multiply_window_rows<Dot, 3>(p, rows);
  p.columns > kLanes ? multiply_window_rows<Dot, 2>(p, rows)
                     : multiply_window_rows<Dot, 1>(p, rows);
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
