// Rounds weights to the narrow formats. Each lane is a column, and finds scales of its own.

#include "targets/cpu/kernels/narrow_matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/encode.cpp"
#include <hwy/foreach_target.h>

#include "targets/cpu/kernels/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

/// To nearest, ties to even.
HWY_INLINE V nearest_bfloat16(V x) {
  const Words bits = bits_of(x);
  const Words rounded = hn::Add(bits, hn::Add(field(bits, 16, 1), words(0x7FFF)));
  return hn::IfThenElse(hn::IsNaN(x), from_bits(words(0x7FC00000)), half_of(rounded, 1));
}

/// Zero for a scale so small that its run is as good as zeros.
HWY_INLINE V inverse(V scale) {
  return hn::IfThenElseZero(hn::Gt(hn::Abs(scale), splat(1e-37F)), hn::Div(splat(1), scale));
}

struct Int8 {
  static constexpr int kCodesInWord = 4;
  /// Neighbouring scales round differently, and the luckiest leaves a sixth less squared error.
  static constexpr std::array kStretches{0.996F, 1.003F, 1.01F, 1.017F, 1.024F, 1.031F};
  static constexpr float kExtreme = -127.5F;

  static HWY_INLINE V level(V x) { return hn::Min(hn::Max(hn::Round(x), splat(-128)), splat(127)); }
  static HWY_INLINE Words code(V x) { return hn::Add(hn::NearestInt(level(x)), words(128)); }
  static constexpr int place(int row) { return 8 * row; }
};

struct Int4 {
  static constexpr int kCodesInWord = 8;
  static constexpr std::array kStretches{0.91F, 0.94F, 0.97F, 1.0F, 1.03F, 1.06F};
  static constexpr float kExtreme = kInt4Levels[0];

  template <bool kGivesCode>
  static HWY_INLINE V nearest(V x) {
    V found = splat(kGivesCode ? 0 : kExtreme);
#pragma GCC unroll 16
    for (int i = 1; i < 16; ++i) {
      const V border = splat(static_cast<float>(kInt4Levels[i - 1] + kInt4Levels[i]) / 2);
      found = hn::IfThenElse(hn::Gt(x, border),
                             splat(static_cast<float>(kGivesCode ? i : kInt4Levels[i])), found);
    }
    return found;
  }
  static HWY_INLINE V level(V x) { return nearest<false>(x); }
  static HWY_INLINE Words code(V x) { return hn::NearestInt(nearest<true>(x)); }
  static constexpr int place(int row) { return row % 4 * 8 + row / 4 * 4; }
};

/// Tries a few scales that put the run's extreme near the lowest level. A run that is not finite
/// gets a scale that is not either, so that its products show it.
template <class Code>
HWY_INLINE V best_scale(const float* run) {
  Words largest = words(0);
  V extreme = splat(0);
  for (std::int64_t row = 0; row < kScaleRun; ++row) {
    const V x = load(run + row * kLanes);
    largest = larger(largest, x);
    extreme = hn::IfThenElse(hn::RebindMask(kD, hn::Eq(largest, bits_of(hn::Abs(x)))), x, extreme);
  }
  const V plain = hn::Div(extreme, splat(Code::kExtreme));
  V best = nearest_bfloat16(plain);
  V least = splat(kInfinity);
  for (const float stretch : Code::kStretches) {
    const V scale = nearest_bfloat16(hn::Mul(plain, splat(stretch)));
    const V to_steps = inverse(scale);
    V error = splat(0);
    for (std::int64_t row = 0; row < kScaleRun; ++row) {
      const V steps = hn::Mul(load(run + row * kLanes), to_steps);
      const V miss = hn::Sub(steps, Code::level(steps));
      error = hn::MulAdd(miss, miss, error);
    }
    error = hn::Mul(error, splat(stretch * stretch));
    best = hn::IfThenElse(hn::Lt(error, least), scale, best);
    least = hn::Min(error, least);
  }
  return best;
}

template <class Code>
void encode_block(float* from, std::byte* to) {
  for (float* run : {from, from + kScaleRun * kLanes})
    mix_vectors(run, kScaleRun, 1.0F / kScaleRun);
  const V first = best_scale<Code>(from);
  const V second = best_scale<Code>(from + kScaleRun * kLanes);
  store_words(hn::Or(field(bits_of(first), 16, 16), bits_of(second)), to);
  for (std::int64_t row = 0; row < 2 * kScaleRun; row += Code::kCodesInWord) {
    const V to_steps = inverse(row < kScaleRun ? first : second);
    Words word = words(0);
    for (int i = 0; i < Code::kCodesInWord; ++i) {
      const V steps = hn::Mul(load(from + (row + i) * kLanes), to_steps);
      const Words code = Code::code(hn::IfThenZeroElse(hn::IsNaN(steps), steps));
      word = hn::Or(word, hn::ShiftLeftSame(code, Code::place(i)));
    }
    store_words(word, to += kVectorBytes);
  }
}

}  // namespace

int encode_byte_strip(std::int64_t depth, bool mixes, int largest, float* from, std::byte* to,
                      float* scales, std::int32_t* totals) {
  V scale = splat(1);
  if (largest != 0) {
    for (std::int64_t row = 0; mixes && row < depth; row += kMixedRun)
      mix_vectors(from + row * kLanes, kMixedRun, 1.0F / kMixedRun);
    Words limit = words(0);
    for (std::int64_t row = 0; row < depth; ++row) limit = larger(limit, load(from + row * kLanes));
    scale = hn::Div(from_bits(limit), splat(static_cast<float>(largest)));
  }
  const V to_steps = inverse(scale);
  Words total = words(0);
  Words found = words(0);
  for (std::int64_t row = 0; row < depth; row += 4, to += kVectorBytes) {
    Words word = words(0);
    for (int i = 0; i < 4; ++i) {
      const V steps = hn::Mul(load(from + (row + i) * kLanes), to_steps);
      const Words byte = hn::NearestInt(hn::IfThenZeroElse(hn::IsNaN(steps), steps));
      total = hn::Add(total, byte);
      found = hn::Max(found, hn::Abs(byte));
      word = hn::Or(word, hn::ShiftLeftSame(field(byte, 0, 8), 8 * i));
    }
    store_words(word, to);
  }
  store(scale, scales);
  hn::StoreU(total, kWords, totals);
  return hn::GetLane(hn::MaxOfLanes(kWords, found));
}

void encode(Format format, std::int64_t depth, float* from, std::byte* to) {
  if (format == Format::kInt8) return encode_block<Int8>(from, to);
  if (format == Format::kInt4) return encode_block<Int4>(from, to);
  const hn::Rebind<std::uint16_t, Floats> halves;
  for (std::int64_t i = 0; i < depth * kLanes; i += kLanes) {
    if (format == Format::kF16) {
      store(load(from + i), reinterpret_cast<Half*>(to) + i);
    } else if (format == Format::kBF16Pairs) {
      const Words low = field(bits_of(nearest_bfloat16(load(from + i))), 16, 16);
      store_words(hn::Or(low, bits_of(nearest_bfloat16(load(from + i + kLanes)))), to + 2 * i);
      i += kLanes;
    } else {
      hn::StoreU(hn::DemoteTo(halves, field(bits_of(nearest_bfloat16(load(from + i))), 16, 16)),
                 halves, reinterpret_cast<std::uint16_t*>(to) + i);
    }
  }
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(encode);
HWY_EXPORT(encode_byte_strip);

int encode_bytes(std::int64_t depth, bool mixes, int largest, float* from, std::byte* to,
                 float* scales, std::int32_t* totals) {
  return HWY_DYNAMIC_DISPATCH(encode_byte_strip)(depth, mixes, largest, from, to, scales, totals);
}

void encode_strip(Format format, std::int64_t depth, float* from, std::byte* to) {
  HWY_DYNAMIC_DISPATCH(encode)(format, depth, from, to);
}

}  // namespace tw::kernels
#endif
