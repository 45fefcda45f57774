// The kernels that read the windows of an image.

#include <algorithm>
#include <cstring>

#include "support/arithmetic.h"
#include "targets/cpu/kernels/product_parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/windows.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

HWY_INLINE void copy_run(const float* from, std::int64_t count, float* to) {
  if (count < kLanes) {  // Such as three pixels of three colours.
    for (std::int64_t i = 0; i + 4 < count; i += 4)
      std::memcpy(to + i, from + i, 4 * sizeof(float));
    if (count >= 4) std::memcpy(to + count - 4, from + count - 4, 4 * sizeof(float));
    if (count < 4) std::copy_n(from, count, to);
    return;
  }
  for (std::int64_t i = 0; i < count - kLanes; i += kLanes) store(load(from + i), to + i);
  store(load(from + count - kLanes), to + count - kLanes);
}

HWY_INLINE bool is_inside(std::int64_t at, std::int64_t size) { return at >= 0 && at < size; }

/// The taps along an axis that fall on the image, from the first to before the end.
HWY_INLINE std::pair<std::int64_t, std::int64_t> taps_inside(const Windows& w, int axis,
                                                             std::int64_t corner) {
  const auto before = [&](std::int64_t edge) {
    const std::int64_t room = std::max<std::int64_t>(edge - corner, 0);
    return std::min(w.dilations[axis] == 1 ? room : ceil_div(room, w.dilations[axis]),
                    w.kernel[axis]);
  };
  return {before(0), before(w.image[axis])};
}

enum class Way : std::uint8_t { kWeighted, kSum, kMax };

/// A line of taps along the width: where its first would be in the image, and in the weights.
struct TapLine {
  std::int64_t pixel;
  std::int64_t tap;
};

/// Results along one line of an image, each column from its own channel.
template <Way kWay>
class ChannelLine {
 public:
  ChannelLine(const Linear& p, std::span<const TapLine> lines, Tail tail)
      : p_(p), w_(*p.windows), lines_(lines), tail_(tail) {}

  /// `count` rows from `row` on, of which the first has its corner at `x`.
  void run(std::int64_t row, std::int64_t count, std::int64_t x) const {
    constexpr int kMostVectors = kSums / kPixels;
    std::int64_t column = 0;
    for (; column + kMostVectors * kLanes <= p_.columns; column += kMostVectors * kLanes)
      run_columns<kMostVectors>(kD, row, count, x, column);
    for (; column + 2 * kLanes <= p_.columns; column += 2 * kLanes)
      run_columns<2>(kD, row, count, x, column);
    // The last vector may overlap the one before it, which only writes some results twice.
    for (; column < p_.columns && p_.columns >= kLanes; column += kLanes)
      run_columns<1>(kD, row, count, x, std::min(column, p_.columns - kLanes));
    for (; column < p_.columns; ++column)
      run_columns<1>(hn::CappedTag<float, 1>(), row, count, x, column);
  }

 private:
  /// Neighbours that share each load of a weight.
  static constexpr int kPixels = 6;

  template <int kVectors, class Tag>
  void run_columns(Tag d, std::int64_t row, std::int64_t count, std::int64_t x,
                   std::int64_t column) const {
    const std::int64_t step = w_.strides[2];
    const std::int64_t last_corner = w_.image[2] - 1 - (w_.kernel[2] - 1) * w_.dilations[2];
    for (std::int64_t i = 0; i < count;) {
      const std::int64_t corner = x + i * step;
      const auto has_room = [&](int pixels) {
        return corner >= 0 && i + pixels <= count && corner + (pixels - 1) * step <= last_corner;
      };
      i += has_room(kPixels) ? block<kPixels, kVectors>(d, row + i, corner, column)
           : has_room(2)     ? block<2, kVectors>(d, row + i, corner, column)
                             : block<1, kVectors>(d, row + i, corner, column);
    }
  }

  template <int kRows, int kVectors, class Tag>
  HWY_NOINLINE int block(Tag d, std::int64_t row, std::int64_t corner, std::int64_t column) const {
    constexpr int kCount = kRows * kVectors;
    hn::Vec<Tag> sums[kCount];  // NOLINT(modernize-avoid-c-arrays): see panel-inl.h.
#pragma GCC unroll 24
    for (int i = 0; i < kCount; ++i) {
      sums[i] = kWay == Way::kMax    ? hn::Set(d, -kInfinity)
                : p_.bias != nullptr ? hn::LoadU(d, p_.bias + column + i % kVectors * kLanes)
                                     : hn::Zero(d);
    }
    const Tail tail = tail_;
    const MutableMatrix out = p_.out.from(row, column);
    const auto [first, end] = taps_inside(w_, 2, corner);
    const std::int64_t apart = w_.strides[2] * p_.left.row_stride;
    for (const TapLine& line : lines_) {
      for (std::int64_t tap = first; tap < end; ++tap) {
        const float* pixel = p_.left.data +
                             (line.pixel + corner + tap * w_.dilations[2]) * p_.left.row_stride +
                             column;
#pragma GCC unroll 24
        for (int i = 0; i < kCount; ++i) {
          const int vector = i / kRows;
          const auto x = hn::LoadU(d, pixel + i % kRows * apart + vector * kLanes);
          auto& sum = sums[i % kRows * kVectors + vector];
          if constexpr (kWay == Way::kWeighted) {
            const float* weights = p_.right.data + (line.tap + tap) * p_.right.row_stride + column;
            sum = hn::MulAdd(x, hn::LoadU(d, weights + vector * kLanes), sum);
          } else if constexpr (kWay == Way::kSum) {
            sum = hn::Add(sum, x);
          } else {
            sum = hn::IfThenElse(hn::Or(hn::Gt(x, sum), hn::IsNaN(x)), x, sum);
          }
        }
      }
    }
#pragma GCC unroll 24
    for (int i = 0; i < kCount; ++i) {
      if (kWay == Way::kMax && p_.bias != nullptr)
        sums[i] = hn::Add(sums[i], hn::LoadU(d, p_.bias + column + i % kVectors * kLanes));
      if (tail.clips) sums[i] = tail.clipped(d, sums[i]);
      hn::StoreU(sums[i], d, out.from(i / kVectors, i % kVectors * kLanes).data);
    }
    return kRows;
  }

  const Linear& p_;
  const Windows& w_;
  std::span<const TapLine> lines_;
  Tail tail_;
};

}  // namespace

void reduce_channels(const Linear& p) {
  const Windows& w = *p.windows;
  const std::optional<Tail> tail = p.addends[0].data == nullptr ? tail_of(p) : std::nullopt;
  thread_local std::vector<TapLine> lines;
  Windows::Place place = w.place_of(0);
  for (std::int64_t row = 0; row < p.rows;) {
    const Windows::Sizes corner = w.corner_of(place);
    const auto deep = taps_inside(w, 0, corner[0]);
    const auto down = taps_inside(w, 1, corner[1]);
    lines.clear();
    for (std::int64_t z = deep.first; z < deep.second; ++z) {
      for (std::int64_t y = down.first; y < down.second; ++y) {
        lines.push_back({w.pixel_at(place.batch, {corner[0] + z * w.dilations[0],
                                                  corner[1] + y * w.dilations[1], 0}),
                         (z * w.kernel[1] + y) * w.kernel[2]});
      }
    }
    const std::int64_t count = std::min(p.rows - row, w.result[2] - place.at[2]);
    if (p.right.data != nullptr) {
      ChannelLine<Way::kWeighted>(p, lines, tail.value_or(Tail())).run(row, count, corner[2]);
    } else if (p.by_channel == Reduction::kMax) {
      ChannelLine<Way::kMax>(p, lines, tail.value_or(Tail())).run(row, count, corner[2]);
    } else {
      ChannelLine<Way::kSum>(p, lines, tail.value_or(Tail())).run(row, count, corner[2]);
    }
    w.advance(place, count);
    row += count;
  }
  if (!tail) apply_epilogue(p);
}

void gather_windows(const Linear& p, std::int64_t first, std::int64_t depth, MutableMatrix to) {
  const Windows& w = *p.windows;
  const std::int64_t channels = p.inner / w.taps();
  // Neighbouring taps are one run in the image if nothing lies between them.
  const std::int64_t taps_in_run =
      w.dilations[2] == 1 && p.left.row_stride == channels ? w.kernel[2] : 1;
  const std::int64_t run = taps_in_run * channels;
  const Windows::Place start = w.place_of(0);
  for (std::int64_t done = 0; done < depth;) {
    const std::int64_t low = (first + done) % run;
    const std::int64_t high = std::min(run, low + depth - done);
    const std::int64_t tap = (first + done) / run * taps_in_run;
    const Windows::Sizes shift{tap / w.kernel[2] / w.kernel[1] * w.dilations[0],
                               tap / w.kernel[2] % w.kernel[1] * w.dilations[1],
                               tap % w.kernel[2] * w.dilations[2]};
    Windows::Place place = start;
    for (std::int64_t row = 0; row < p.rows;) {
      Windows::Sizes at = w.corner_of(place);
      for (int axis = 0; axis < Windows::kAxes; ++axis) at[axis] += shift[axis];
      const std::int64_t count = std::min(p.rows - row, w.result[2] - place.at[2]);
      // A line in the padding is one of no pixels.
      const std::int64_t width =
          is_inside(at[0], w.image[0]) && is_inside(at[1], w.image[1]) ? w.image[2] : 0;
      const std::int64_t line = w.pixel_at(place.batch, {at[0], at[1], 0});
      const Matrix image = p.left;
      for (std::int64_t i = 0, x = at[2], step = w.strides[2]; i < count; ++i, x += step) {
        const std::int64_t from = std::clamp(-x * channels, low, high);
        const std::int64_t end = std::clamp((width - x) * channels, from, high);
        float* const out = to.from(row + i, done).data;
        if (end - from < high - low) std::fill_n(out, high - low, 0.0F);
        if (end > from)
          copy_run(image.data + ((line + x) * image.row_stride + from), end - from,
                   out + (from - low));
      }
      w.advance(place, count);
      row += count;
    }
    done += high - low;
  }
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(reduce_channels);
HWY_EXPORT(gather_windows);

void reduce_by_channel(const Linear& product) { HWY_DYNAMIC_DISPATCH(reduce_channels)(product); }

void copy_windows(const Linear& product, std::int64_t first, std::int64_t depth, MutableMatrix to) {
  HWY_DYNAMIC_DISPATCH(gather_windows)(product, first, depth, to);
}

}  // namespace tw::kernels
#endif
