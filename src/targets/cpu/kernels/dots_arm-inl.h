// The dot products of 64-bit Arm, for dots-inl.h. They are written as assembly, so that nothing
// else is compiled for the processors that have them.

#if defined(TW_KERNELS_DOTS_ARM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TW_KERNELS_DOTS_ARM_INL_H
#undef TW_KERNELS_DOTS_ARM_INL_H
#else
#define TW_KERNELS_DOTS_ARM_INL_H
#endif

#include "kernels/words-inl.h"
#include "targets/cpu/kernels/processor.h"

#if TW_HAS_NEON

// Lets the assembler take instructions that the compiler was not told of, and takes none away.
#ifdef __ARM_FEATURE_DOTPROD
#define TW_ARM_DOTS ".arch_extension bf16\n"
#else
#define TW_ARM_DOTS ".arch armv8.2-a+crypto+fp16+rcpc+dotprod+bf16\n"
#endif

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {

/// SDOT takes two signed operands, which a small `a` is already.
template <ByteRanges kRanges>
struct FastDot {
  static constexpr int kTakenOff = kRanges == ByteRanges::kSmallUnsigned ? 0 : 128;
  static HWY_INLINE Words add(Words sums, Words a, Words b) {
    if (kTakenOff != 0) a = flip_top_bits(a);
    asm(TW_ARM_DOTS "sdot %0.4s, %1.16b, %2.16b" : "+w"(sums.raw) : "w"(a.raw), "w"(b.raw));
    return sums;
  }
};

/// Widens the products to 16 bits, and adds neighbours twice.
template <ByteRanges kRanges>
struct PlainDot {
  static constexpr int kTakenOff = FastDot<kRanges>::kTakenOff;
  static HWY_INLINE Words add(Words sums, Words a, Words b) {
    const int8x16_t x = vreinterpretq_s8_s32((kTakenOff != 0 ? flip_top_bits(a) : a).raw);
    const int8x16_t y = vreinterpretq_s8_s32(b.raw);
    const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(y)));
    return hn::Add(sums, Words(vpaddq_s32(low, vpaddlq_s16(vmull_high_s8(x, y)))));
  }
};

HWY_INLINE V add_pair_products(V left, V right, V sums) {
  asm(TW_ARM_DOTS "bfdot %0.4s, %1.8h, %2.8h" : "+w"(sums.raw) : "w"(left.raw), "w"(right.raw));
  return sums;
}

HWY_INLINE V pair_neighbours(V low, V high) {
  V pairs;
  asm(TW_ARM_DOTS "bfcvtn %0.4h, %1.4s\n bfcvtn2 %0.8h, %2.4s"
      : "=&w"(pairs.raw)
      : "w"(low.raw), "w"(high.raw));
  return pairs;
}

HWY_INLINE V pair_lanes(V first, V second) {
  const uint16x8_t both = vreinterpretq_u16_f32(pair_neighbours(first, second).raw);
  return V(vreinterpretq_f32_u16(vzip1q_u16(both, vextq_u16(both, both, 4))));
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
#endif
