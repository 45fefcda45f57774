// The Hadamard matrix of a mixed format, compiled once for each instruction set.

#if defined(TW_FORMATS_MIXING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TW_FORMATS_MIXING_INL_H
#undef TW_FORMATS_MIXING_INL_H
#else
#define TW_FORMATS_MIXING_INL_H
#endif

#include "formats/format.h"
#include "kernels/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {

using formats::kMixedRun;

/// The butterflies between the lanes of one vector.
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

/// Writes kCount values, a power of two, times the Hadamard matrix. `vector_at(i)` gives those from
/// i on, and may read them from `to`.
template <int kCount = kMixedRun, class VectorAt>
HWY_INLINE void mix_run(const VectorAt& vector_at, float* to) {
  constexpr int kVectors = kCount / kLanes;
  V x[kVectors];  // NOLINT(modernize-avoid-c-arrays): std::array drops the target attribute.
#pragma GCC unroll 16
  for (int i = 0; i < kVectors; ++i) x[i] = mix_lanes(vector_at(i * kLanes));
#pragma GCC unroll 4
  for (int apart = 1; apart < kVectors; apart *= 2) {
#pragma GCC unroll 16
    for (int i = 0; i < kVectors; ++i) {
      if ((i & apart) != 0) continue;
      const V sum = hn::Add(x[i], x[i | apart]);
      x[i | apart] = hn::Sub(x[i], x[i | apart]);
      x[i] = sum;
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kVectors; ++i) store(x[i], to + i * kLanes);
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
