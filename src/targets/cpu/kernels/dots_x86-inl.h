// The dot products of x86 from AVX2 on, for dots-inl.h. VNNI and BF16 are written as assembly, so
// that nothing else is compiled for the processors that have them.

#if defined(TW_KERNELS_DOTS_X86_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TW_KERNELS_DOTS_X86_INL_H
#undef TW_KERNELS_DOTS_X86_INL_H
#else
#define TW_KERNELS_DOTS_X86_INL_H
#endif

#include "kernels/words-inl.h"
#include "targets/cpu/kernels/processor.h"

#if TW_HAS_AVX2

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {

HWY_INLINE Words add_products_of_halves(Words a, Words b) {
#if TW_HAS_AVX512
  return Words{_mm512_madd_epi16(a.raw, b.raw)};
#else
  return Words{_mm256_madd_epi16(a.raw, b.raw)};
#endif
}

struct VnniDot {
  static constexpr int kTakenOff = 0;
  static HWY_INLINE Words add(Words sums, Words a, Words b) {
#if TW_HAS_AVX512
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(a.raw), "x"(b.raw));
#endif
    return sums;
  }
};

/// Sums pairs in 16 bits, which cannot saturate if either operand is small.
struct SmallDot {
  static constexpr int kTakenOff = 0;
  static HWY_INLINE Words add(Words sums, Words a, Words b) {
#if TW_HAS_AVX512
    const Words pairs{_mm512_maddubs_epi16(a.raw, b.raw)};
#else
    const Words pairs{_mm256_maddubs_epi16(a.raw, b.raw)};
#endif
    sums = hn::Add(sums, add_products_of_halves(pairs, words(0x10001)));
    asm("" : "+v"(sums.raw));  // Or the compiler would regroup the sums, and run out of registers.
    return sums;
  }
};

/// Centres `a` and moves its sign to `b`, which leaves it small.
struct SignDot {
  static constexpr int kTakenOff = 128;
  static HWY_INLINE Words add(Words sums, Words a, Words b) {
    a = flip_top_bits(a);
#if TW_HAS_AVX512
    const __mmask64 negative = _mm512_movepi8_mask(a.raw);
    return SmallDot::add(sums, Words{_mm512_abs_epi8(a.raw)},
                         Words{_mm512_mask_sub_epi8(b.raw, negative, words(0).raw, b.raw)});
#else
    return SmallDot::add(sums, Words{_mm256_abs_epi8(a.raw)},
                         Words{_mm256_sign_epi8(b.raw, a.raw)});
#endif
  }
};

/// As two products of 16-bit halves.
struct WideDot {
  static constexpr int kTakenOff = 0;
  static HWY_INLINE Words add(Words sums, Words a, Words b) {
    const hn::Repartition<std::int16_t, Floats> halves;
    const auto own = hn::BitCast(halves, b);
    const Words even = hn::BitCast(kWords, hn::ShiftRight<8>(hn::ShiftLeft<8>(own)));
    const Words odd = hn::BitCast(kWords, hn::ShiftRight<8>(own));
    const Words low_bytes = words(0xFF00FF);
    sums = hn::Add(sums, add_products_of_halves(hn::And(a, low_bytes), even));
    return hn::Add(sums, add_products_of_halves(hn::And(hn::ShiftRight<8>(a), low_bytes), odd));
  }
};

template <ByteRanges kRanges>
using FastDot = VnniDot;
template <ByteRanges kRanges>
using PlainDot =
    std::conditional_t<kRanges == ByteRanges::kAny, WideDot,
                       std::conditional_t<kRanges == ByteRanges::kSymmetric, SignDot, SmallDot>>;

#if TW_HAS_AVX512

HWY_INLINE V add_pair_products(V left, V right, V sums) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(left.raw), "v"(right.raw));
  return sums;
}

HWY_INLINE V pair_neighbours(V low, V high) {
  V pairs;
  asm("vcvtne2ps2bf16 %2, %1, %0" : "=v"(pairs.raw) : "v"(high.raw), "v"(low.raw));
  return pairs;
}

HWY_INLINE V pair_lanes(V first, V second) {
  const Words lane = hn::Iota(kWords, 0);
  const Words order = hn::Or(lane, hn::ShiftLeft<16>(hn::Add(lane, words(kLanes))));
  const Words pairs = bits_of(pair_neighbours(first, second));
  return from_bits(Words{_mm512_permutexvar_epi16(order.raw, pairs.raw)});
}

#endif

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
#endif
