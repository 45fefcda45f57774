// Vectors of 32-bit integers beside the floats, compiled once for each instruction set.

#if defined(TW_KERNELS_WORDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TW_KERNELS_WORDS_INL_H
#undef TW_KERNELS_WORDS_INL_H
#else
#define TW_KERNELS_WORDS_INL_H
#endif

#include <algorithm>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {

inline constexpr hn::RebindToSigned<Floats> kWords;
inline constexpr hn::RebindToUnsigned<Floats> kBits;
using Words = hn::Vec<decltype(kWords)>;
inline constexpr std::int64_t kVectorBytes = 4 * kLanes;
inline constexpr std::int64_t kLineBytes = 64;

HWY_INLINE Words words(std::int32_t value) { return hn::Set(kWords, value); }
HWY_INLINE Words bits_of(V x) { return hn::BitCast(kWords, x); }
HWY_INLINE V from_bits(Words bits) { return hn::BitCast(kD, bits); }
HWY_INLINE V to_floats(Words x) { return hn::ConvertTo(kD, x); }
HWY_INLINE Words load_words(const std::byte* from) {
  return hn::LoadU(kWords, reinterpret_cast<const std::int32_t*>(from));
}
HWY_INLINE void store_words(Words x, std::byte* to) {
  hn::StoreU(x, kWords, reinterpret_cast<std::int32_t*>(to));
}
/// `count` bits of each lane, from bit `first` on.
HWY_INLINE Words field(Words x, int first, int count) {
  const Words shifted = hn::BitCast(kWords, hn::ShiftRightSame(hn::BitCast(kBits, x), first));
  return first + count == 32 ? shifted : hn::And(shifted, words((1 << count) - 1));
}
/// One of the two bfloat16 values in each lane.
HWY_INLINE V half_of(Words pair, int which) {
  return from_bits(which == 0 ? hn::ShiftLeft<16>(pair) : hn::And(pair, words(-0x10000)));
}

/// The first lanes of a vector. Its loads and stores touch no memory past them.
class FirstLanes {
 public:
  HWY_INLINE explicit FirstLanes(std::int64_t count = kLanes)
      : count_(std::clamp<std::int64_t>(count, 0, kLanes)), mask_(hn::FirstN(kD, count_)) {}

  HWY_INLINE hn::Mask<Floats> mask() const { return mask_; }

  /// The other lanes are zero.
  HWY_INLINE V load(const float* from) const {
#if TW_HAS_AVX2
    return hn::MaskedLoad(mask_, kD, from);
#else
    return HWY_LIKELY(count_ == kLanes) ? hn::LoadU(kD, from) : load_each(from);
#endif
  }

  HWY_INLINE void store(V x, float* to) const {
#if TW_HAS_AVX512
    hn::BlendedStore(x, mask_, kD, to);
#else  // A masked store is slow on some processors with AVX2.
    HWY_LIKELY(count_ == kLanes) ? hn::StoreU(x, kD, to) : store_each(x, to);
#endif
  }

 private:
  HWY_NOINLINE V load_each(const float* from) const {
    std::array<float, kLanes> lanes{};
    std::copy_n(from, count_, lanes.data());
    return hn::LoadU(kD, lanes.data());
  }
  HWY_INLINE void store_each(V x, float* to) const {
#if TW_HAS_AVX2
    hn::BlendedStore(x, mask_, kD, to);
#else
    std::array<float, kLanes> lanes;
    hn::StoreU(x, kD, lanes.data());
    for (std::int64_t i = 0; i < count_; ++i) to[i] = lanes[i];
#endif
  }

  std::int64_t count_;
  hn::Mask<Floats> mask_;
};

/// The values must fit.
HWY_INLINE void store_bytes(Words values, std::uint8_t* to) {
  const hn::Rebind<std::uint8_t, Floats> bytes;
  hn::StoreU(hn::DemoteTo(bytes, values), bytes, to);
}

/// Keeps NaN.
HWY_INLINE V maximum(V a, V b) {
#if TW_HAS_AVX2
  return hn::IfThenElse(hn::Eq(a, a), hn::Max(a, b), a);  // Here Max gives b if either is NaN.
#else
  return hn::IfThenElse(hn::Or(hn::Gt(b, a), hn::IsNaN(b)), b, a);
#endif
}

/// Of the magnitudes. It keeps NaN, whose bits are above those of any number.
HWY_INLINE Words larger(Words largest, V x) { return hn::Max(largest, bits_of(hn::Abs(x))); }

/// Multiplies `count` vectors, a power of two, by a Hadamard matrix and by `factor`. Doing it twice
/// multiplies them by count * factor^2.
HWY_INLINE void mix_vectors(float* vectors, std::int64_t count, float factor) {
  for (std::int64_t i = 0; factor != 1 && i < count * kLanes; i += kLanes)
    store(hn::Mul(load(vectors + i), splat(factor)), vectors + i);
  for (std::int64_t apart = kLanes; apart < count * kLanes; apart *= 2) {
    for (std::int64_t i = 0; i < count * kLanes; i += kLanes) {
      if ((i & apart) != 0) continue;
      const V a = load(vectors + i);
      const V b = load(vectors + i + apart);
      store(hn::Add(a, b), vectors + i);
      store(hn::Sub(a, b), vectors + i + apart);
    }
  }
}

/// The steps of `mix_vectors`, between the lanes of one vector.
HWY_INLINE V mix_lanes(V x) {
  const Words lanes = hn::Iota(kWords, 0);
#pragma GCC unroll 4
  for (int apart = 1; apart < kLanes; apart *= 2) {
    const V other = hn::TableLookupLanes(x, hn::IndicesFromVec(kD, hn::Xor(lanes, words(apart))));
    const auto is_first = hn::RebindMask(kD, hn::Eq(hn::And(lanes, words(apart)), words(0)));
    x = hn::MulAdd(x, hn::IfThenElse(is_first, splat(1), splat(-1)), other);
  }
  return x;
}

HWY_INLINE V load(const BFloat16* from) {
  const hn::Rebind<std::uint16_t, Floats> halves;
  const auto bits = hn::LoadU(halves, reinterpret_cast<const std::uint16_t*>(from));
  return from_bits(hn::ShiftLeft<16>(hn::PromoteTo(kWords, bits)));
}
HWY_INLINE V load(const std::int16_t* from) {
  return to_floats(hn::PromoteTo(kWords, hn::LoadU(hn::Rebind<std::int16_t, Floats>(), from)));
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
