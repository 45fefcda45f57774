// Loads, stores and elementary functions, compiled once for each instruction set.

#if defined(TW_KERNELS_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TW_KERNELS_VECTOR_INL_H
#undef TW_KERNELS_VECTOR_INL_H
#else
#define TW_KERNELS_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

#include <array>
#include <cstring>
#include <limits>
#include <vector>

#include "kernels/kernels.h"

// Highway has several targets with AVX-512, and its later versions add more, such as one for Zen 4.
// A better target has a lower number.
#define TW_HAS_AVX512 (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3)
#define TW_HAS_AVX2 (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2)
#define TW_HAS_NEON (HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128)

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 16>;
using V = hn::Vec<Floats>;
inline constexpr Floats kD;
inline constexpr std::int64_t kLanes = hn::MaxLanes(kD);
// Code outside the kernels knows the instructions by the lanes.
static_assert(!HWY_ARCH_X86 || (TW_HAS_AVX512 == (kLanes == 16) && TW_HAS_AVX2 == (kLanes >= 8)));
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE V splat(float value) { return hn::Set(kD, value); }
HWY_INLINE V load(const float* from) { return hn::LoadU(kD, from); }
HWY_INLINE void store(V value, float* to) { hn::StoreU(value, kD, to); }

/// Keeps NaN, which Min and Max may not.
HWY_INLINE V clamp(V x, float limit) {
  return hn::IfThenElse(hn::Gt(hn::Abs(x), splat(limit)), hn::CopySignToAbs(splat(limit), x), x);
}

HWY_INLINE V hard_swish(V x) {
  return hn::Mul(x,
                 hn::Min(hn::Max(hn::MulAdd(x, splat(1.0F / 6), splat(0.5F)), splat(0)), splat(1)));
}

// On these targets Highway emulates halves, by truncating and without infinity or NaN.
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128 || (HWY_ARCH_X86 && !TW_HAS_AVX2)
HWY_INLINE V load(const Half* from) {
  std::array<float, kLanes> lanes{};
  for (int i = 0; i < kLanes; ++i) lanes[i] = static_cast<float>(from[i]);
  return load(lanes.data());
}
HWY_INLINE void store(V value, Half* to) {
  std::array<float, kLanes> lanes{};
  store(value, lanes.data());
  for (int i = 0; i < kLanes; ++i) to[i] = Half(lanes[i]);
}
#else
inline constexpr hn::Rebind<hwy::float16_t, Floats> kHalves;
HWY_INLINE V load(const Half* from) {
  return hn::PromoteTo(kD, hn::LoadU(kHalves, reinterpret_cast<const hwy::float16_t*>(from)));
}
HWY_INLINE void store(V value, Half* to) {
  hn::StoreU(hn::DemoteTo(kHalves, value), kHalves, reinterpret_cast<hwy::float16_t*>(to));
}
#endif

/// `underflows_half` and `farther_half`, for each lane.
HWY_INLINE V watch_underflow(V x, Saturation& saturation) {
  const V steps = hn::Mul(x, splat(1 / kSmallestHalf));
  const V nearest = hn::Round(steps);
  const auto underflows =
      hn::And(hn::Lt(hn::Abs(x), splat(kHalfUnderflow)), hn::Ne(steps, nearest));
  saturation.underflows += static_cast<std::int64_t>(hn::CountTrue(kD, underflows));
  if (!saturation.misrounds) return x;
  const V farther = hn::Add(nearest, hn::CopySignToAbs(splat(1), hn::Sub(steps, nearest)));
  return hn::IfThenElse(underflows, hn::Mul(farther, splat(kSmallestHalf)), x);
}

/// Tells with one branch whether all of some vectors are zero or well within the range of halves.
class HalfRange {
 public:
  HWY_INLINE HalfRange() : largest_(hn::Zero(kBits)), smallest_(hn::Set(kBits, ~0U)) {}

  HWY_INLINE void add(V x) {
    // Magnitudes are in the order of their bits, and taking 1 makes zero the largest.
    const Bits size = bits_of(hn::Abs(x));
    largest_ = hn::Max(largest_, size);
    smallest_ = hn::Min(smallest_, hn::Sub(size, hn::Set(kBits, 1)));
  }
  HWY_INLINE bool holds_all() const {
    return hn::AllFalse(kBits, hn::Or(hn::Gt(largest_, bits_of(splat(kLargestHalf))),
                                      hn::Lt(smallest_, bits_of(splat(kHalfUnderflow)))));
  }

 private:
  static constexpr hn::RebindToUnsigned<Floats> kBits{};
  using Bits = hn::Vec<hn::RebindToUnsigned<Floats>>;
  static HWY_INLINE Bits bits_of(V x) { return hn::BitCast(kBits, x); }

  Bits largest_;
  Bits smallest_;
};

/// What is stored for a value that is about to become a half.
HWY_INLINE V saturated(V x, Saturation* saturation) {
  HalfRange range;
  range.add(x);
  if (HWY_LIKELY(range.holds_all())) return x;
  if (saturation != nullptr) x = watch_underflow(x, *saturation);
  const auto too_large = hn::And(hn::Ge(hn::Abs(x), splat(kHalfOverflow)), hn::IsFinite(x));
  if (saturation != nullptr) saturation->happened |= !hn::AllFalse(kD, too_large);
  if (saturation != nullptr && saturation->overflows) return x;
  return hn::IfThenElse(too_large, hn::CopySignToAbs(splat(kLargestHalf), x), x);
}

/// As it would be after a store and a load.
HWY_INLINE V rounded(V value, const Extent& extent) {
  if (extent.dtype != DType::kF16) return value;
  std::array<Half, kLanes> halves;
  store(saturated(value, extent.saturation), halves.data());
  return load(halves.data());
}

/// Highway's Exp, for every argument. It holds as far as results are neither zero nor infinite.
HWY_INLINE V exponential(V x) {
  constexpr float kFarthest = 104;
  // Apart, since underflowing to zero is slow.
  const auto vanishes = hn::Le(x, splat(-kFarthest));
  const V value = hn::Exp(kD, hn::IfThenZeroElse(vanishes, clamp(x, kFarthest)));
  return hn::IfThenElse(hn::IsNaN(x), x, hn::IfThenZeroElse(vanishes, value));
}

template <class T>
HWY_INLINE void widen(const T* from, std::int64_t count, float* to) {
  const std::int64_t whole = count - count % kLanes;
  for (std::int64_t i = 0; i < whole; i += kLanes) store(load(from + i), to + i);
  for (std::int64_t i = whole; i < count; ++i) to[i] = static_cast<float>(from[i]);
}

/// One row as floats, padded to whole vectors, so that arithmetic needs no tail loop.
class RowBuffer {
 public:
  explicit RowBuffer(const Extent& extent)
      : dtype_(extent.dtype),
        saturation_(extent.saturation),
        columns_(extent.columns),
        values_(hwy::RoundUpTo(extent.columns, kLanes)) {}

  float* data() { return values_.data(); }
  std::int64_t size() const { return std::ssize(values_); }
  V at(std::int64_t i) const { return load(&values_[i]); }

  void read(const Input& in, std::int64_t row) {
    if (in.data == nullptr) return std::fill(values_.begin(), values_.end(), in.scalar);
    const std::byte* from = in.data + row * in.pitch;
    const std::int64_t count = in.one_per_row ? 1 : columns_;
    if (dtype_ == DType::kF16 && !in.wide) {
      widen(reinterpret_cast<const Half*>(from), count, data());
    } else {
      std::memcpy(data(), from, count * sizeof(float));
    }
    if (in.one_per_row) std::fill(values_.begin() + 1, values_.end(), values_[0]);
  }

  void write(const Output& out, std::int64_t row) {
    std::byte* to = out.data + row * out.pitch;
    const bool narrow = dtype_ == DType::kF16 && !out.wide;
    const std::int64_t bytes = columns_ * (narrow ? 2 : 4);
    if (narrow) {
      std::fill(values_.begin() + columns_, values_.end(), 0.0F);
      std::array<Half, kLanes> halves;
      for (std::int64_t i = 0; i < columns_; i += kLanes) {
        const bool whole = i + kLanes <= columns_;
        store(saturated(at(i), saturation_),
              whole ? reinterpret_cast<Half*>(to) + i : halves.data());
        if (!whole) std::memcpy(to + 2 * i, halves.data(), bytes - 2 * i);
      }
    } else {
      std::memcpy(to, values_.data(), bytes);
    }
    std::fill(to + bytes, to + out.pitch, std::byte{0});
  }

  /// Replaces each vector by `compute(its position)`.
  template <class Compute>
  HWY_INLINE void assign(Compute compute) {
    for (std::int64_t i = 0; i < size(); i += kLanes) store(compute(i), &values_[i]);
  }

  float sum() {
    std::fill(values_.begin() + columns_, values_.end(), 0.0F);
    V total = hn::Zero(kD);
    for (std::int64_t i = 0; i < size(); i += kLanes) total = hn::Add(total, at(i));
    return hn::GetLane(hn::SumOfLanes(kD, total));
  }

  /// NaN if any value is.
  float max() {
    std::fill(values_.begin() + columns_, values_.end(), -kInfinity);
    V largest = splat(-kInfinity);
    for (std::int64_t i = 0; i < size(); i += kLanes)
      largest = hn::IfThenElse(hn::Or(hn::Gt(at(i), largest), hn::IsNaN(at(i))), at(i), largest);
    return hn::AllFalse(kD, hn::IsNaN(largest)) ? hn::GetLane(hn::MaxOfLanes(kD, largest))
                                                : std::numeric_limits<float>::quiet_NaN();
  }

 private:
  DType dtype_;
  Saturation* saturation_;
  std::int64_t columns_;
  std::vector<float> values_;
};

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
