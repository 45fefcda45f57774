#pragma once

#include "model.cuh"

/// The arithmetic of a step, apart from how its operands arrive.
namespace decoder {

/// Two activations in float16.
using Word = std::uint32_t;
inline constexpr int kHeadWords = kHeadSize / 2;

__device__ inline Word to_word(float low, float high) {
  const __half2 pair = __floats2half2_rn(low, high);
  return reinterpret_cast<const Word&>(pair);
}
__device__ inline float2 to_floats(Word word) {
  return __half22float2(reinterpret_cast<const __half2&>(word));
}

/// d += a * b, for a 16 x 16 and a 16 x 8 matrix of float16.
__device__ inline void multiply_add(float4& d, uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

/// One warp's sums over some units of a tile. The instruction has room for eight more rows, so the
/// activations ride along as those, and the norm's sum of squares costs nothing.
class TileSums {
 public:
  /// Each lane passes its part of a unit, and the activations of the same columns.
  __device__ void add(uint4 weights, uint4 x) {
    multiply_add(sums_[0], {weights.x, x.x, weights.y, x.y}, {x.x, x.y});
    multiply_add(sums_[1], {weights.z, x.z, weights.w, x.w}, {x.z, x.w});
  }
  /// Of row lane / 4.
  __device__ float product() const { return sums_[0].x + sums_[1].x; }
  __device__ float squares() const { return sums_[0].z + sums_[1].z; }

 private:
  float4 sums_[2] = {};
};

__device__ inline float norm_scale(float squares, float inverse_count) {
  return rsqrtf(squares * inverse_count + kEpsilon);
}

/// For one pair of the projected queries, keys and values. It leaves values as they are.
class Rotation {
 public:
  __device__ Rotation(unsigned position, unsigned pair, unsigned group) {
    const bool is_value = pair / kHeadWords % (group + 2) == group + 1;
    const float frequency = exp2f(log2f(kRotaryBase) / -kHeadWords * (pair % kHeadWords));
    sincospif(is_value ? 0 : position * frequency * float(M_1_PI), &sine_, &cosine_);
  }
  __device__ Word operator()(float2 pair) const {
    return to_word(pair.x * cosine_ - pair.y * sine_, pair.x * sine_ + pair.y * cosine_);
  }

 private:
  float sine_;
  float cosine_;
};

__device__ inline float gated(float2 gate_and_up) {
  return __fdividef(gate_and_up.x, 1 + __expf(-gate_and_up.x)) * gate_and_up.y;
}

}  // namespace decoder
