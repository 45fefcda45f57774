#pragma once

#include "targets/cuda/kernels/softmax.cuh"

/// Merging the parts of an attention whose keys are split.
namespace tw::gpu {

/// Four neighbouring values of one row's result. Its loads start when it is made, so that those of
/// several can wait together.
class MergedFour {
 public:
  MergedFour() = default;
  /// `k` counts through all heads of the row.
  __device__ __forceinline__ MergedFour(const Operand& view, const AttentionParts& parts, Int row,
                                        Int live, Int k)
      : stride_(view.strides[kRowAxis]), live_(live) {
    const Int query = quotient(k, parts.size);
    const Int head = quotient(query, parts.group);
    const float* own =
        &element(view, {head, row, 0, (query - head * parts.group) * (parts.size + 2)});
    sums_ = own + (k - query * parts.size);
    totals_ = own + parts.size;
    load(0);
  }

  __device__ static Int live_parts(const AttentionParts& parts, Int row) {
    return min(parts.count, in_global(parts.places)[row].position / kRunOfKeys + 1);
  }

  __device__ __forceinline__ float4 value() const {
    MergedFour batch = *this;
    float4 sum{};
    float total = 0;
    float largest = -INFINITY;
#pragma unroll 1
    for (Int first = 0;; batch.load(first)) {
      const float before = largest;
#pragma unroll
      for (const Part& part : batch.parts_) largest = fmaxf(largest, part.total_and_largest.y);
      const float shrink = weight_of(before, largest);
      sum = times(sum, shrink);
      total *= shrink;
#pragma unroll
      for (const Part& part : batch.parts_) {
        const float weight = weight_of(part.total_and_largest.y, largest);
        sum = add_times(sum, {part.low.x, part.low.y, part.high.x, part.high.y}, weight);
        total += weight * part.total_and_largest.x;
      }
      if ((first += kPartsAtOnce) >= live_) return times(sum, __fdividef(1, total));
    }
  }

 private:
  static constexpr Int kPartsAtOnce = 4;
  struct Part {
    float2 low, high, total_and_largest;
  };

  __device__ __forceinline__ void load(Int first) {
#pragma unroll
    for (Int i = 0; i < kPartsAtOnce; ++i) {
      const auto two = [&](const float* at) {
        return *in_global(reinterpret_cast<const float2*>(at + (first + i) * stride_));
      };
      parts_[i] = {{}, {}, {0, -INFINITY}};
      if (first + i < live_) parts_[i] = {two(sums_), two(sums_ + 2), two(totals_)};
    }
  }

  const float* sums_;
  const float* totals_;
  Int stride_, live_;
  Part parts_[kPartsAtOnce];
};

inline __device__ __noinline__ void merge_parts(const MergeParts& op) {
  const Int live = MergedFour::live_parts(op.parts, 0);
#pragma unroll 1
  for (Int k = 4 * thread_id(); k < op.parts.group * op.parts.size; k += 4 * kThreads) {
    const float4 x = MergedFour(op.view, op.parts, 0, live, k).value();
    store_four(&element(op.out, {0, 0, k / op.parts.size, k % op.parts.size}), 1, 4, x);
  }
}

}  // namespace tw::gpu
