// Ways to add four products of bytes to each 32-bit lane, compiled once for each instruction set.
// Debian's Highway has none, so these use the processor's own instructions.

#if defined(TW_KERNELS_BYTE_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TW_KERNELS_BYTE_DOTS_INL_H
#undef TW_KERNELS_BYTE_DOTS_INL_H
#else
#define TW_KERNELS_BYTE_DOTS_INL_H
#endif

#include "targets/cpu/kernels/narrow_matrix.h"
#include "targets/cpu/kernels/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {

// Each has `add(sums, weights, x)`, for unsigned weights and signed x. A product of bytes passes
// its operands the other way round. If it is `kCentred`, it takes 128 off each weight.

/// kInt4's levels are made unsigned by adding this, which leaves them below 128.
inline constexpr int kInt4Offset = 64;

#if TW_HAS_AVX2

struct VnniDot {
  static constexpr bool kCentred = false;
  static HWY_INLINE Words add(Words sums, Words weights, Words x) {
    // As text, so that nothing else here is compiled for processors that have it.
#if TW_HAS_AVX512
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(weights.raw), "v"(x.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(weights.raw), "x"(x.raw));
#endif
    return sums;
  }
};

/// Sums pairs in 16 bits, which cannot saturate if weights are at most 128, or x at most 64 in
/// size.
struct SmallDot {
  static constexpr bool kCentred = false;
  static HWY_INLINE Words add(Words sums, Words weights, Words x) {
#if TW_HAS_AVX512
    const Words fours{
        _mm512_madd_epi16(_mm512_maddubs_epi16(weights.raw, x.raw), _mm512_set1_epi16(1))};
#else
    const Words fours{
        _mm256_madd_epi16(_mm256_maddubs_epi16(weights.raw, x.raw), _mm256_set1_epi16(1))};
#endif
    sums = hn::Add(sums, fours);
    asm("" : "+v"(sums.raw));  // Or the compiler would regroup the sums, and run out of registers.
    return sums;
  }
};

/// Moves each weight's sign to x, which is not -128. That leaves a small one.
struct LargeDot {
  static constexpr bool kCentred = true;
  static HWY_INLINE Words add(Words sums, Words weights, Words x) {
    const Words centred = hn::Xor(weights, words(-0x7F7F7F80));
#if TW_HAS_AVX512
    const __mmask64 negative = _mm512_movepi8_mask(centred.raw);
    return SmallDot::add(
        sums, Words{_mm512_abs_epi8(centred.raw)},
        Words{_mm512_mask_sub_epi8(x.raw, negative, _mm512_setzero_si512(), x.raw)});
#else
    return SmallDot::add(sums, Words{_mm256_abs_epi8(centred.raw)},
                         Words{_mm256_sign_epi8(x.raw, centred.raw)});
#endif
  }
};

/// Exact for any bytes, as two products of 16-bit halves.
struct WideDot {
  static HWY_INLINE Words add(Words sums, Words weights, Words x) {
    const hn::Repartition<std::int16_t, Floats> halves;
    const auto a = hn::BitCast(halves, weights);
    const auto b = hn::BitCast(halves, x);
    const auto low_byte = hn::Set(halves, 255);
    const auto pairs = [](auto left, auto right) HWY_ATTR {
#if TW_HAS_AVX512
      return Words{_mm512_madd_epi16(left.raw, right.raw)};
#else
      return Words{_mm256_madd_epi16(left.raw, right.raw)};
#endif
    };
    sums = hn::Add(sums, pairs(hn::And(a, low_byte), hn::ShiftRight<8>(hn::ShiftLeft<8>(b))));
    return hn::Add(sums, pairs(hn::And(hn::ShiftRight<8>(a), low_byte), hn::ShiftRight<8>(b)));
  }
};

#else

struct SmallDot {
  static constexpr bool kCentred = false;
  static HWY_INLINE Words add(Words sums, Words weights, Words x) {
    for (int bit = 0; bit < 32; bit += 8) {
      const Words factor = hn::ShiftRight<24>(hn::ShiftLeftSame(x, 24 - bit));
      sums = hn::Add(sums, hn::Mul(field(weights, bit, 8), factor));
    }
    return sums;
  }
};
using LargeDot = SmallDot;
using WideDot = SmallDot;
using VnniDot = SmallDot;

#endif

HWY_INLINE Words halves_of_bytes(Words codes, bool high) {
  return hn::And(high ? hn::ShiftRight<4>(codes) : codes, words(0x0F0F0F0F));
}

/// The levels for the low halves of the bytes, or for the high ones.
HWY_INLINE Words int4_levels(Words codes, bool high) {
  alignas(16) static constexpr auto kTable = [] {
    std::array<std::uint8_t, 16> table{};
    for (int i = 0; i < 16; ++i) table[i] = kInt4Levels[i] + kInt4Offset;
    return table;
  }();
  const Words indices = halves_of_bytes(codes, high);
#if HWY_TARGET == HWY_SCALAR
  Words levels = words(0);
  for (int bit = 0; bit < 32; bit += 8)
    levels = hn::Or(levels, words(kTable[hn::GetLane(field(indices, bit, 8))] << bit));
  return levels;
#else
  const hn::Repartition<std::uint8_t, Floats> bytes;
  return hn::TableLookupBytes(hn::LoadDup128(bytes, kTable.data()), indices);
#endif
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
