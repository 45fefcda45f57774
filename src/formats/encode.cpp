// Rounds floats to the quantiser's formats.

#include <bit>
#include <cstring>

#include "formats/mixing.h"
#include "formats/table.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "formats/encode.cpp"
#include <hwy/foreach_target.h>

#include "formats/mixing-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

using formats::Coding;
using formats::WeightFormat;

constexpr int kTries = 8;

/// Zero for a scale so small that its weights are as good as zeros, or that is not finite.
float inverse(float scale) { return std::fabs(scale) > 1e-37F ? 1 / scale : 0; }

/// NaN if any value is.
HWY_INLINE float largest_magnitude(std::span<const float> values) {
  Words largest = words(0);
  for (std::size_t i = 0; i < values.size(); i += kLanes)
    largest = larger(largest, load(&values[i]));
  return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kWords, largest)));
}

/// The levels of a coding, less its offset.
class Grid {
 public:
  explicit Grid(const Coding& coding)
      : has_table_(coding.levels.has_value()),
        lowest_(static_cast<float>(-coding.offset)),
        highest_(static_cast<float>(coding.largest_level() - coding.offset)) {
    for (int i = 0; coding.levels && i < 16; ++i) {
      levels_[i] = static_cast<float>((*coding.levels)[i] - coding.offset);
      if (i > 0) borders_[i] = (levels_[i - 1] + levels_[i]) / 2;
    }
  }

  /// What a group's extreme is divided by, in each try. Neighbouring scales round differently, and
  /// the luckiest leaves up to a sixth less squared error.
  float extreme_level(int attempt) const {
    const auto step = static_cast<float>(attempt);
    return has_table_ ? lowest_ / (0.87F + 0.035F * step) : lowest_ + (step - 2) / 2;
  }

  template <bool kGivesCode>
  HWY_INLINE V nearest(V x) const {
    if (!has_table_) {
      const V level = hn::Min(hn::Max(hn::Round(x), splat(lowest_)), splat(highest_));
      return kGivesCode ? hn::Sub(level, splat(lowest_)) : level;
    }
    V found = splat(kGivesCode ? 0 : levels_[0]);
#pragma GCC unroll 16
    for (int i = 1; i < 16; ++i) {
      found = hn::IfThenElse(hn::Gt(x, splat(borders_[i])),
                             splat(kGivesCode ? static_cast<float>(i) : levels_[i]), found);
    }
    return found;
  }

 private:
  bool has_table_;
  float lowest_;
  float highest_;
  std::array<float, 16> levels_{};
  std::array<float, 16> borders_{};
};

/// A group that is not finite gets a scale that is not either, so that its products show it.
HWY_INLINE BFloat16 best_scale(const Grid& grid, const float* group) {
  const float limit = largest_magnitude({group, kMixedRun});
  if (!(limit < kInfinity)) return BFloat16(limit);
  V most = splat(0);
  for (int i = 0; i < kMixedRun; i += kLanes) most = hn::Max(most, load(group + i));
  const float extreme = hn::GetLane(hn::MaxOfLanes(kD, most)) == limit ? limit : -limit;
  BFloat16 best;
  float least = kInfinity;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const BFloat16 scale(extreme / grid.extreme_level(attempt));
    const V to_steps = splat(inverse(static_cast<float>(scale)));
    V squares = splat(0);
    for (int i = 0; i < kMixedRun; i += kLanes) {
      const V steps = hn::Mul(load(group + i), to_steps);
      const V miss = hn::Sub(steps, grid.nearest<false>(steps));
      squares = hn::MulAdd(miss, miss, squares);
    }
    const float step = static_cast<float>(scale) * inverse(limit);  // Whose square cannot overflow.
    const float error = hn::GetLane(hn::SumOfLanes(kD, squares)) * step * step;
    best.bits = error < least ? scale.bits : best.bits;
    least = std::min(error, least);
  }
  return best;
}

HWY_INLINE void write_codes(const Grid& grid, const float* group, float scale, std::uint8_t* to) {
  const V to_steps = splat(inverse(scale));
  for (int i = 0; i < kMixedRun; i += kLanes) {
    const V steps = hn::Mul(load(group + i), to_steps);
    store_bytes(hn::NearestInt(grid.nearest<true>(hn::IfThenZeroElse(hn::IsNaN(steps), steps))),
                to + i);
  }
}

/// As `read_plane` in blocks.cpp takes it.
template <int kBits, int kFirstBit>
HWY_INLINE void write_plane(const std::uint8_t* HWY_RESTRICT codes, std::uint8_t* HWY_RESTRICT to) {
  constexpr int kBytes = kMixedRun * kBits / 8;
#pragma GCC unroll 1
  for (int i = 0; i < kBytes; ++i) {
    std::uint8_t byte = 0;
    for (int shift = 0; shift < 8; shift += kBits)
      byte |= (codes[shift / kBits * kBytes + i] >> kFirstBit & ((1 << kBits) - 1)) << shift;
    to[i] = byte;
  }
}

}  // namespace

void mix_runs(std::span<float> values, float factor) {
  for (float* run = values.data(); run < values.data() + values.size(); run += kMixedRun)
    mix_run([=](int i) HWY_ATTR { return hn::Mul(load(run + i), splat(factor)); }, run);
}

void round_groups(const WeightFormat& format, std::span<float> row, std::uint8_t* to) {
  mix_runs(row, 1.0F / kMixedRun);
  const Grid grid(format.coding);
  const int bits = format.coding.bits;
  for (std::size_t first = 0; first < row.size(); first += kMixedRun, to += format.block_bytes) {
    const BFloat16 scale = best_scale(grid, &row[first]);
    std::memcpy(to, &scale.bits, sizeof scale);
    std::uint8_t* const planes = to + sizeof scale;
    std::array<std::uint8_t, kMixedRun> codes;
    write_codes(grid, &row[first], static_cast<float>(scale), bits == 8 ? planes : codes.data());
    if (bits < 8) write_plane<4, 0>(codes.data(), planes);
    if (bits == 5) write_plane<1, 4>(codes.data(), planes + kMixedRun / 2);
    if (bits == 6) write_plane<2, 4>(codes.data(), planes + kMixedRun / 2);
  }
}

void round_row(const WeightFormat& format, std::span<float> row, std::uint8_t* to) {
  if (format.coding.is_mixed) mix_runs(row, 1.0F / kMixedRun);
  const Grid grid(format.coding);
  const float scale = largest_magnitude(row) / 127;
  for (std::size_t first = 0; first < row.size(); first += kMixedRun, to += format.block_bytes) {
    std::memcpy(to, &scale, sizeof scale);
    write_codes(grid, &row[first], scale, to + sizeof scale);
  }
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(mix_runs);
HWY_EXPORT(round_groups);
HWY_EXPORT(round_row);

}  // namespace tw::kernels

namespace tw::formats {

using namespace kernels;  // Highway looks for the functions by their bare names.

void mix(std::span<float> values, float factor) { HWY_DYNAMIC_DISPATCH(mix_runs)(values, factor); }

void encode_groups(const WeightFormat& format, std::span<float> row, std::uint8_t* to) {
  HWY_DYNAMIC_DISPATCH(round_groups)(format, row, to);
}

void encode_row(const WeightFormat& format, std::span<float> row, std::uint8_t* to) {
  HWY_DYNAMIC_DISPATCH(round_row)(format, row, to);
}

}  // namespace tw::formats
#endif
