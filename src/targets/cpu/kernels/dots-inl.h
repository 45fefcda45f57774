// Dot products of bytes and of bfloat16 pairs, compiled once for each instruction set. Debian's
// Highway has none, so each architecture has a file that defines these:
//
// FastDot<ranges> is for processors that `has_byte_dot`, and PlainDot<ranges> for the others. Their
// `add(sums, a, b)` adds the four products (a - kTakenOff) * b to each 32-bit lane, for unsigned
// bytes a and signed bytes b.
//
// For processors that `can_multiply_pairs`, a pair of bfloat16 values stands in a float's place:
//   add_pair_products(left, right, sums) adds both products to each lane.
//   pair_neighbours(low, high) pairs neighbouring lanes: first those of `low`, then of `high`.
//   pair_lanes(first, second) pairs the same lane of both.

#if defined(TW_KERNELS_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TW_KERNELS_DOTS_INL_H
#undef TW_KERNELS_DOTS_INL_H
#else
#define TW_KERNELS_DOTS_INL_H
#endif

#include "support/error.h"
#include "targets/cpu/kernels/dots_arm-inl.h"
#include "targets/cpu/kernels/dots_x86-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {

inline constexpr bool kHasPairDot = TW_HAS_AVX512 || TW_HAS_NEON;

#if !TW_HAS_AVX2 && !TW_HAS_NEON

struct PortableDot {
  static constexpr int kTakenOff = 0;
  static HWY_INLINE Words add(Words sums, Words a, Words b) {
    for (int byte = 0; byte < 4; ++byte)
      sums = hn::Add(sums, hn::Mul(field(a, 8 * byte, 8), signed_byte(b, byte)));
    return sums;
  }
};
template <ByteRanges kRanges>
using FastDot = PortableDot;
template <ByteRanges kRanges>
using PlainDot = PortableDot;

#endif

#if !TW_HAS_AVX512 && !TW_HAS_NEON

[[noreturn]] inline V no_pairs() { throw InternalError("this processor cannot multiply pairs"); }
HWY_INLINE V add_pair_products(V /*left*/, V /*right*/, V /*sums*/) { return no_pairs(); }
HWY_INLINE V pair_neighbours(V /*low*/, V /*high*/) { return no_pairs(); }
HWY_INLINE V pair_lanes(V /*first*/, V /*second*/) { return no_pairs(); }

#endif

/// Calls `work` with the fastest dot product that is exact for such bytes.
template <ByteRanges kRanges, class Work>
HWY_INLINE void with_byte_dot(const Work& work) {
  if (has_byte_dot()) return work(FastDot<kRanges>());
  work(PlainDot<kRanges>());
}
template <class Work>
HWY_INLINE void with_byte_dot(ByteRanges ranges, const Work& work) {
  switch (ranges) {
    using enum ByteRanges;
    case kSmallUnsigned: return with_byte_dot<kSmallUnsigned>(work);
    case kSmallSigned: return with_byte_dot<kSmallSigned>(work);
    case kSymmetric:
    case kAny: return with_byte_dot<kAny>(work);
  }
}

/// The most that our own rounding of activations gives as an unsigned byte. Without VNNI, AVX2 is
/// twice as fast with 7 bits.
inline int largest_activation() { return TW_HAS_AVX2 && !has_byte_dot() ? 127 : 255; }

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
