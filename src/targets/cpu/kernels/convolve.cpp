// The direct convolution. For each block of rows it copies the pixels that they read, once, in the
// filters' format.

#include <cmath>

#include "support/arithmetic.h"
#include "targets/cpu/kernels/images.h"
#include "targets/cpu/kernels/patch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/convolve.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/kernels/dots-inl.h"
#include "targets/cpu/kernels/pairs-inl.h"
#include "targets/cpu/kernels/window_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

/// More would push their patch out of the L2 cache.
constexpr std::int64_t kMostRows = 232;
constexpr std::array<float, kWidth> kZeros{};

template <class Dot>
struct ByteDot {
  static constexpr bool kIsOfBytes = true;
  static HWY_INLINE V multiply_add(V x, V weights, V sums) {
    return from_bits(Dot::add(bits_of(sums), bits_of(x), bits_of(weights)));
  }
};

/// What a thread keeps from one call to the next.
struct Scratch {
  Patch patch;
  AlignedFloats words;
  std::vector<Stretch> stretches;
  std::vector<std::int32_t> totals;
};

class Convolving {
 public:
  Convolving(const Convolution& convolution, Scratch& scratch)
      : c_(convolution),
        tile_(convolution.tile),
        shape_(convolution.filters.shape),
        scratch_(scratch),
        patch_(scratch.patch),
        packing_(c_.filters.narrow != nullptr ? c_.filters.narrow->layout().packing
                                              : Packing::kF32),
        group_words_(ceil_div(shape_.channels, channels_in_word(packing_))) {}

  void run() {
    // Bands that are rounded by their own range stay apart.
    for_each_block(tile_.windows, tile_.first_row, tile_.rows,
                   packing_ == Packing::kFilterBytes ? 0 : kMostRows,
                   [&](std::int64_t row, std::int64_t rows) {
                     row_ = row - tile_.first_row;
                     rows_ = rows;
                     prepare_patch();
                     multiply();
                   });
  }

 private:
  std::int64_t channels() const { return shape_.groups * shape_.channels; }

  bool reads_in_place() const {
    return packing_ == Packing::kF32 && tile_.windows.is_plain() && !shape_.has_groups_in_lanes();
  }

  void prepare_patch() {
    const std::int64_t first_row = tile_.first_row + row_;
    if (reads_in_place()) {
      words_ = tile_.image.from(first_row, 0).data;
      pitch_ = tile_.image.row_stride;
      patch_.taps.assign(1, 0);
      patch_.corners.resize(rows_);
      for (std::int64_t i = 0; i < rows_; ++i) patch_.corners[i] = i * pitch_;
      return;
    }
    patch_.lay_out(tile_.windows, first_row, rows_);
    pitch_ = shape_.groups * group_words_;
    if (pitch_ % 128 == 0) pitch_ += 16;  // Or a tile's rows would compete for a few cache sets.
    float* const words = scratch_.words.at_least(patch_.entries * pitch_ + kLanes);
    words_ = words;
    if (is_of_bytes(packing_)) {
      fill_with_bytes(words);
    } else if (packing_ == Packing::kF32) {
      fill(words, 0, [](const float* from, std::int64_t count, float* to) HWY_ATTR {
        std::int64_t i = 0;
        for (; i + kLanes <= count; i += kLanes) store(load(from + i), to + i);
        if (i < count) store(FirstLanes(count - i).load(from + i), to + i);
      });
    } else {
      fill(words, 0, [](const float* from, std::int64_t count, float* to) HWY_ATTR {
        for (std::int64_t i = 0; i < count; i += 2 * kLanes) {
          store(pair_neighbours(FirstLanes(count - i).load(from + i),
                                FirstLanes(count - i - kLanes).load(from + i + kLanes)),
                to + i / 2);
        }
      });
    }
    for (std::int64_t& corner : patch_.corners) corner *= pitch_;
  }

  /// Calls `visit(run, its first value, values in a piece, pieces)`. A piece is one pixel, or all.
  template <class Visit>
  HWY_INLINE void for_each_run(bool may_join, const Visit& visit) const {
    const bool joins = may_join && tile_.image.row_stride == channels();
    for (const Patch::Run& run : patch_.runs) {
      const float* from =
          run.pixel == Patch::Run::kPadding ? nullptr : tile_.image.from(run.pixel, 0).data;
      visit(run, from, joins ? run.count * channels() : channels(), joins ? 1 : run.count);
    }
  }

  /// `convert` may write up to a vector too much, which the next entries then replace.
  template <class Convert>
  HWY_INLINE void fill(float* words, float padding, const Convert& convert) const {
    const bool has_no_gaps = pitch_ == shape_.groups * group_words_ &&
                             shape_.padded_channels(packing_) == shape_.channels;
    for_each_run(has_no_gaps, [&](const Patch::Run& run, const float* from, std::int64_t count,
                                  std::int64_t pieces) HWY_ATTR {
      float* const to = words + run.entry * pitch_;
      if (from == nullptr) {
        for (std::int64_t i = 0; i < run.count * pitch_; i += kLanes) store(splat(padding), to + i);
        return;
      }
      for (std::int64_t i = 0; i < pieces; ++i)
        convert(from + i * tile_.image.row_stride, count, to + i * pitch_);
    });
  }

  /// The rounding whose steps cover the patch's pixels, and zero.
  Linear::Rounding own_rounding() const {
    V least = splat(0);
    V most = least;
    Words magnitudes = words(0);
    for_each_run(true, [&](const Patch::Run& /*run*/, const float* from, std::int64_t count,
                           std::int64_t pieces) HWY_ATTR {
      const auto note = [&](V x) HWY_ATTR {
        least = hn::Min(least, x);
        most = hn::Max(most, x);
        magnitudes = larger(magnitudes, x);
      };
      for (; from != nullptr && pieces > 0; --pieces, from += tile_.image.row_stride) {
        std::int64_t i = 0;
        for (; i + kLanes <= count; i += kLanes) note(load(from + i));
        if (i < count) note(FirstLanes(count - i).load(from + i));
      }
    });
    if (!hn::AllTrue(kD, hn::IsFinite(from_bits(magnitudes)))) return {std::nanf(""), 0};
    const float low = hn::GetLane(hn::MinOfLanes(kD, least));
    const auto top = static_cast<float>(top_);
    const float scale = std::max(hn::GetLane(hn::MaxOfLanes(kD, most)) / top - low / top, 1e-35F);
    return {scale, std::nearbyint(low / scale)};
  }

  void fill_with_bytes(float* to_words) {
    rounding_ = c_.rounding ? *c_.rounding : own_rounding();
    const V lowest = splat(rounding_.lowest);
    const V highest = splat(rounding_.lowest + static_cast<float>(top_));
    const auto zero = static_cast<std::int32_t>(-rounding_.lowest);
    const auto fill_by = [&](const auto& to_steps) HWY_ATTR {
      fill(to_words, std::bit_cast<float>(static_cast<std::uint32_t>(zero) * 0x01010101U),
           [=](const float* from, std::int64_t count, float* to) HWY_ATTR {
             const auto put = [&](V x, std::int64_t i) HWY_ATTR {
               const V ratio = to_steps(x);
               const V steps =
                   hn::Min(hn::IfThenElse(hn::Gt(ratio, lowest), ratio, lowest), highest);
               store_bytes(hn::Add(hn::NearestInt(steps), words(zero)),
                           reinterpret_cast<std::uint8_t*>(to) + i);
             };
             std::int64_t i = 0;
             for (; i + kLanes <= count; i += kLanes) put(load(from + i), i);
             for (; i < round_up(count, 4); i += kLanes)
               put(FirstLanes(count - i).load(from + i), i);
           });
    };
    const V scale = splat(c_.rounding ? rounding_.scale : 1 / rounding_.scale);
    if (c_.rounding) {  // As the model says.
      fill_by([=](V x) HWY_ATTR { return hn::Div(x, scale); });
    } else {
      fill_by([=](V x) HWY_ATTR { return hn::Mul(x, scale); });
    }
    if (!c_.filters.narrow->columns().zeros.empty()) add_up_windows(zero);
  }

  /// Filters with zero points need each window's bytes, less their own zero point, added up.
  void add_up_windows(std::int32_t zero) {
    std::vector<std::int32_t>& totals = scratch_.totals;
    totals.assign(rows_ + patch_.entries, 0);
    for (std::int64_t entry = 0; entry < patch_.entries; ++entry) {
      const auto* bytes = reinterpret_cast<const std::uint8_t*>(words_ + entry * pitch_);
      std::int32_t total = 0;
      for (std::int64_t i = 0; i < shape_.channels; ++i) total += bytes[i] - zero;
      totals[rows_ + entry] = total;
    }
    for (std::int64_t row = 0; row < rows_; ++row) {
      for (const std::int64_t tap : patch_.taps)
        totals[row] += totals[rows_ + patch_.corners[row] + tap];
    }
  }

  /// Those of words `first` to `end` of a window.
  std::span<const Stretch> stretches(std::int64_t first, std::int64_t end) const {
    std::vector<Stretch>& all = scratch_.stretches;
    all.clear();
    for (std::int64_t tap = first / group_words_; tap * group_words_ < end; ++tap) {
      const std::int64_t shift = patch_.taps[tap] * pitch_ - tap * group_words_;
      const Stretch own{shift + std::max(first, tap * group_words_),
                        shift + std::min(end, (tap + 1) * group_words_)};
      if (all.empty() || all.back().end != own.first) all.push_back(own);
      all.back().end = own.end;
    }
    return all;
  }

  /// Columns of the tile that are multiplied together.
  struct Columns {
    std::int64_t first, count;
  };

  Columns columns_from(std::int64_t column) const {
    const std::int64_t each = shape_.groups > 1 ? shape_.filters / shape_.groups : tile_.columns;
    return {column, columns_at_once(each - column % each)};
  }

  std::array<const float*, kStrips> strips_of(Columns columns, std::int64_t word) const {
    const std::int64_t each = shape_.filters / shape_.groups;
    const std::int64_t own = c_.first_column + columns.first;
    const std::int64_t packed = own / each * padded_group_ + own % each;
    std::array<const float*, kStrips> strips{};
    for (std::int64_t i = 0; i < kStrips; ++i) {
      strips[i] = i * kLanes < columns.count ? c_.filters.strip(packed + i * kLanes) + word * kLanes
                                             : strips[0];
    }
    return strips;
  }

  void multiply() const {
    if (shape_.has_groups_in_lanes()) return multiply_in_lanes();
    const std::int64_t words = shape_.taps * group_words_;
    const std::int64_t depth = ceil_div(words, ceil_div(words, panel_shape().depth));
    Columns columns = columns_from(0);
    WindowPass pass{};
    pass.corners = patch_.corners.data();
    pass.fetch_distance = kSums / kStrips * pitch_;
    pass.next = strips_of(columns, 0);
    for (std::int64_t first = 0; first < words;) {
      const std::int64_t end = std::min(first + depth, words);
      if (columns.first == 0) pass.stretches = stretches(first, end);
      const bool is_last = columns.first + columns.count == tile_.columns;
      const Columns following = columns_from(is_last ? 0 : columns.first + columns.count);
      const std::int64_t next_word = is_last ? end : first;
      pass.strips = std::exchange(pass.next, strips_of(following, next_word % words));
      pass.fetched_words = reads_in_place() && columns.first == 0 ? end - first : 0;
      multiply_columns(pass, columns, first == 0, end == words);
      columns = following;
      first = next_word;
    }
  }

  void multiply_columns(WindowPass& pass, Columns columns, bool is_first, bool is_last) const {
    const std::int64_t group = (c_.first_column + columns.first) / (shape_.filters / shape_.groups);
    const float* bias = tile_.bias != nullptr ? tile_.bias + columns.first : kZeros.data();
    pass.patch = words_ + group * group_words_;
    pass.columns = columns.count;
    pass.out = tile_.out.from(row_, columns.first);
    pass.start = is_first ? Matrix{bias, 0} : Matrix{pass.out.data, pass.out.row_stride};
    pass.fetches_results = is_first;
    pass.tail = is_last ? tile_.tail.from(row_, columns.first) : Tail();
    if (is_of_bytes(packing_)) {
      return with_byte_dot(c_.filters.narrow->ranges_with(top_), [&]<class Dot>(Dot) {
        multiply_bytes<Dot>(pass, columns, bias, is_first, is_last);
      });
    }
    if (packing_ == Packing::kF32) return multiply_windows<FloatDot>(pass, rows_);
    if constexpr (kHasPairDot) multiply_windows<OfPairs<FloatDot>>(pass, rows_);
  }

  template <class Dot>
  void multiply_bytes(WindowPass pass, Columns columns, const float* bias, bool is_first,
                      bool is_last) const {
    const NarrowMatrix::Columns& all = c_.filters.narrow->columns();
    std::array<float, kWidth> starts{};
    std::array<float, kWidth> scales{};
    std::array<float, kWidth> biases{};
    for (std::int64_t i = 0; i < columns.count; i += kLanes) {
      const FirstLanes lanes(columns.count - i);
      const std::int64_t own = c_.first_column + columns.first + i;
      // Sums start by taking off what the zero points will add.
      const Words start =
          hn::Mul(words(static_cast<std::int32_t>(rounding_.lowest) + Dot::kTakenOff),
                  hn::LoadU(kWords, &all.totals[own]));
      store(from_bits(start), &starts[i]);
      for (std::int64_t row = 0; is_first && !all.zeros.empty() && row < rows_; ++row) {
        const Words excess =
            hn::Mul(hn::NearestInt(load(&all.zeros[own])), words(scratch_.totals[row]));
        lanes.store(from_bits(hn::Sub(start, excess)), pass.out.from(row, i).data);
      }
      store(hn::Mul(load(&all.scales[own]), splat(c_.rounding ? 1 : rounding_.scale)), &scales[i]);
      store(lanes.load(bias + i), &biases[i]);
    }
    if (c_.scale.data != nullptr)
      copy(1, columns.count, c_.scale.from(0, columns.first), {scales.data(), kWidth});
    if (is_first)
      pass.start =
          all.zeros.empty() ? Matrix{starts.data(), 0} : Matrix{pass.out.data, pass.out.row_stride};
    pass.scales = is_last ? scales.data() : nullptr;
    pass.biases = biases.data();
    multiply_windows<ByteDot<Dot>>(pass, rows_);
  }

  void multiply_in_lanes() const {
    for (std::int64_t column = 0; column < tile_.columns; column += kLanes) {
      switch (shape_.channels) {
        case 2: multiply_vector_of_groups<2>(column); break;
        case 4: multiply_vector_of_groups<4>(column); break;
        default: multiply_vector_of_groups<8>(column);
      }
    }
  }

  // NOLINTBEGIN(modernize-avoid-c-arrays): see panel-inl.h.
  /// Each lane multiplies its own channel for every filter of its group, so only the finished sums
  /// have to change lanes. See FilterShape::has_groups_in_lanes.
  template <int kGroup>
  HWY_NOINLINE void multiply_vector_of_groups(std::int64_t column) const {
    static_assert(kLanes <= 16, "a group may be wider than 8");
    constexpr int kRows = std::min(kSums / kGroup, 6);
    const FirstLanes lanes(tile_.columns - column);
    const float* const strip = c_.filters.strip(c_.first_column + column);
    const float* const pixels = words_ + c_.first_column + column;
    for (std::int64_t row = 0; row < rows_; row += kRows) {
      const float* windows[kRows];
#pragma GCC unroll 6
      for (int i = 0; i < kRows; ++i)
        windows[i] = pixels + patch_.corners[std::min(row + i, rows_ - 1)];
      V sums[kRows * kGroup];
#pragma GCC unroll 24
      for (V& sum : sums) sum = splat(0);
      const float* weights = strip;
      for (const std::int64_t tap : patch_.taps) {
        V x[kRows];
#pragma GCC unroll 6
        for (int i = 0; i < kRows; ++i) x[i] = lanes.load(windows[i] + tap * pitch_);
#pragma GCC unroll 24
        for (int i = 0; i < kRows * kGroup; ++i)
          sums[i] = hn::MulAdd(x[i % kRows], load(weights + i / kRows * kLanes), sums[i]);
        weights += kGroup * kLanes;
      }
#pragma GCC unroll 8
      for (int turn = 1; turn < kGroup; ++turn) {
        const auto sources = hn::IndicesFromVec(kD, hn::Xor(hn::Iota(kWords, 0), words(turn)));
#pragma GCC unroll 6
        for (int i = 0; i < kRows; ++i)
          sums[i] = hn::Add(sums[i], hn::TableLookupLanes(sums[turn * kRows + i], sources));
      }
#pragma GCC unroll 6
      for (int i = 0; i < kRows; ++i) {
        if (row + i >= rows_) break;
        if (tile_.bias != nullptr) sums[i] = hn::Add(sums[i], lanes.load(tile_.bias + column));
        finish_tile<1, 1>(&sums[i], tile_.tail.from(row_ + row + i, column), lanes);
        lanes.store(sums[i], tile_.out.from(row_ + row + i, column).data);
      }
    }
  }
  // NOLINTEND(modernize-avoid-c-arrays)

  const Convolution& c_;
  const ImageTile& tile_;
  const FilterShape& shape_;
  Scratch& scratch_;
  Patch& patch_;
  const Packing packing_;
  const int top_ = c_.rounding ? 255 : largest_activation();  // Of the pixels as bytes.
  const std::int64_t group_words_;                            // Of one pixel.
  const std::int64_t padded_group_ = shape_.padded_group();

  // The block at hand.
  std::int64_t row_ = 0;  // In the tile.
  std::int64_t rows_ = 0;
  const float* words_ = nullptr;
  std::int64_t pitch_ = 0;
  Linear::Rounding rounding_{};
};

}  // namespace

void convolve_directly(const Convolution& convolution) {
  thread_local Scratch scratch;
  Convolving(convolution, scratch).run();
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(convolve_directly);

void convolve(const Convolution& convolution) {
  HWY_DYNAMIC_DISPATCH(convolve_directly)(convolution);
}

}  // namespace tw::kernels
#endif
