// Vectors of 32-bit integers beside the floats, compiled once for each instruction set.

#if defined(TW_KERNELS_WORDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TW_KERNELS_WORDS_INL_H
#undef TW_KERNELS_WORDS_INL_H
#else
#define TW_KERNELS_WORDS_INL_H
#endif

#include <algorithm>
#include <bit>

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
/// With zeros coming in.
HWY_INLINE Words shifted_down(Words x, int bits) {
  return hn::BitCast(kWords, hn::ShiftRightSame(hn::BitCast(kBits, x), bits));
}
/// `count` bits of each lane, from bit `first` on.
HWY_INLINE Words field(Words x, int first, int count) {
  const Words shifted = shifted_down(x, first);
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

/// Four bytes in each lane.
HWY_INLINE Words each_byte(int value) {
  return words(static_cast<std::int32_t>(static_cast<std::uint32_t>(value) * 0x01010101U));
}
HWY_INLINE Words flip_top_bits(Words bytes) { return hn::Xor(bytes, each_byte(0x80)); }
HWY_INLINE Words signed_byte(Words bytes, int which) {
  return hn::ShiftRight<24>(which == 3 ? bytes : hn::ShiftLeftSame(bytes, 24 - 8 * which));
}

#if HWY_TARGET == HWY_SCALAR  // Its vectors of bytes have only one.

using ByteTable = const std::uint8_t*;
HWY_INLINE ByteTable table_of(const std::uint8_t* sixteen) { return sixteen; }

template <class Change>
HWY_INLINE Words change_bytes(Words x, const Change& change) {
  auto bytes = std::bit_cast<std::array<std::uint8_t, 4>>(hn::GetLane(x));
  for (std::uint8_t& byte : bytes) byte = change(byte);
  return words(std::bit_cast<std::int32_t>(bytes));
}
HWY_INLINE Words look_up(ByteTable table, Words indices) {
  return change_bytes(indices, [=](std::uint8_t index) { return table[index]; });
}
HWY_INLINE Words subtract_bytes(Words bytes, int value) {
  return change_bytes(bytes, [=](std::uint8_t byte) { return byte - value; });
}

#else

inline constexpr hn::Repartition<std::uint8_t, Floats> kBytesOfWords;
using ByteTable = hn::Vec<decltype(kBytesOfWords)>;
HWY_INLINE ByteTable table_of(const std::uint8_t* sixteen) {
  alignas(16) std::array<std::uint8_t, 16> aligned;
  std::copy_n(sixteen, 16, aligned.data());
  return hn::LoadDup128(kBytesOfWords, aligned.data());
}
HWY_INLINE Words look_up(ByteTable table, Words indices) {
  return hn::TableLookupBytes(table, indices);
}
HWY_INLINE Words subtract_bytes(Words bytes, int value) {
  return hn::BitCast(kWords,
                     hn::Sub(hn::BitCast(kBytesOfWords, bytes), hn::Set(kBytesOfWords, value)));
}

#endif

/// Each lane has a float16 in its low bits, and zeros above.
HWY_INLINE V from_float16_bits(Words bits) {
  const hn::Rebind<std::uint16_t, Floats> halves;
  std::array<std::uint16_t, kLanes> narrow;
  hn::StoreU(hn::DemoteTo(halves, bits), halves, narrow.data());
  return load(std::bit_cast<std::array<Half, kLanes>>(narrow).data());
}

HWY_INLINE V load(const BFloat16* from) {
  const hn::Rebind<std::uint16_t, Floats> halves;
  const auto bits = hn::LoadU(halves, reinterpret_cast<const std::uint16_t*>(from));
  return from_bits(hn::ShiftLeft<16>(hn::PromoteTo(kWords, bits)));
}
HWY_INLINE V load(const std::int8_t* from) {
  return to_floats(hn::PromoteTo(kWords, hn::LoadU(hn::Rebind<std::int8_t, Floats>(), from)));
}
HWY_INLINE V load(const std::int16_t* from) {
  return to_floats(hn::PromoteTo(kWords, hn::LoadU(hn::Rebind<std::int16_t, Floats>(), from)));
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
