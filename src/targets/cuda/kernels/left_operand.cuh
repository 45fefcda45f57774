#pragma once

#include "targets/cuda/kernels/attention_parts.cuh"

/// Reading a product's left operand: through a norm, from the parts of an attention, or as the
/// windows of an image.
namespace tw::gpu {

struct RowStatistics {
  float by_warp[2][kFewRows][kWarps];
  RowNorm rows[kFewRows];
};

/// Leaves each warp's share of each row's sum of `term(x, row)`, and ends with a barrier.
template <class Term>
__device__ __forceinline__ void sum_rows(const Left& left, Int rows, Int width,
                                         float (*shares)[kWarps], Term term) {
  float sums[kFewRows] = {};
  const auto* first = static_cast<const float*>(left.view.data);
#pragma unroll 1
  for (Int k = 4 * thread_id(); k < width; k += 4 * kThreads) {
    float4 x[kFewRows] = {};
#pragma unroll
    for (Int row = 0; row < kFewRows; ++row) {
      if (row < rows)
        x[row] = load_four(first + row * left.view.strides[kRowAxis], 1, k, width, left.is_vector);
    }
#pragma unroll
    for (Int row = 0; row < kFewRows; ++row) {
      const auto one = [&](Int i, float value) { return k + i < width ? term(value, row) : 0; };
      if (row < rows)
        sums[row] += one(0, x[row].x) + one(1, x[row].y) + one(2, x[row].z) + one(3, x[row].w);
    }
  }
#pragma unroll
  for (Int row = 0; row < kFewRows; ++row) {
    if (row >= rows) break;
    const float share = sum_of_lanes(sums[row]);
    if (lane_id() == 0) shares[row][warp_id()] = share;
  }
  Task::sync();
}

/// In all threads. It ends with a barrier.
inline __device__ __noinline__ void take_statistics(const Left& left, Int rows, Int width,
                                                    RowStatistics& found) {
  const auto mean_of = [&](Int pass) {
    float sum = 0;
    for (const float share : found.by_warp[pass][thread_id()]) sum += share;
    return sum / static_cast<float>(width);
  };
  const bool has_row = thread_id() < rows;
  const bool centred = left.centred;
  if (centred) {
    // From the first value on, so that a row of equal values has exactly that mean.
    const auto start = [&](Int row) { return element(left.view, {0, 0, row, 0}); };
    sum_rows(left, rows, width, found.by_warp[0], [&](float x, Int row) { return x - start(row); });
    if (has_row) found.rows[thread_id()].mean = start(thread_id()) + mean_of(0);
    Task::sync();
  }
  sum_rows(left, rows, width, found.by_warp[1], [&](float x, Int row) {
    const float off = centred ? x - found.rows[row].mean : x;
    return off * off;
  });
  if (has_row && !centred) found.rows[thread_id()].mean = 0;
  if (has_row) found.rows[thread_id()].inverse_deviation = 1 / sqrtf(mean_of(1) + left.epsilon);
  Task::sync();
}

inline constexpr Int kInPadding = -1;

__device__ inline Int pixel_of(const ImageWindows& windows, Int row, Int tap) {
  Int rest = windows.first_row + row;
  Int pixel = 0;
  Int stride = 1;
#pragma unroll 1
  for (Int i = ImageWindows::kImageAxes - 1; i >= 0; --i) {
    const ImageWindows::Axis& axis = windows.axes[i];
    const Int at = rest % axis.result * axis.stride + tap % axis.kernel * axis.dilation - axis.pad;
    if (at < 0 || at >= axis.image) return kInPadding;
    pixel += at * stride;
    stride *= axis.image;
    rest /= axis.result;
    tap /= axis.kernel;
  }
  return pixel + rest * stride - windows.first_pixel;
}

/// Any value of a left operand that has no parts. Its column is the place in the sum.
__device__ inline float left_value(const Left& left, const RowStatistics& statistics, Index at) {
  const Int row = at.along[kRowAxis];
  const Int k = at.along[kColumnAxis];
  if (const Int channels = left.windows.channels; channels != 0) {
    const Int pixel = pixel_of(left.windows, row, k / channels);
    return pixel == kInPadding ? 0 : element(left.view, {0, 0, pixel, k % channels});
  }
  const float x = element(left.view, at);
  if (left.gain == nullptr) return x;
  return left.bias == nullptr ? x * left.gain[k]
                              : statistics.rows[row].apply(x, left.gain[k], left.bias[k]);
}

/// Four values of any left operand, from `k` on, and zeros past `inner`.
inline __device__ __noinline__ float4 left_values(const Left& left, const RowStatistics& statistics,
                                                  Int row, Int k, Int inner) {
  if (left.parts.count != 0) {
    const Int live = MergedFour::live_parts(left.parts, row);
    return k < inner ? MergedFour(left.view, left.parts, row, live, k).value() : float4{};
  }
  if (const Int channels = left.windows.channels; channels != 0 && left.is_vector) {
    const Int pixel = k < inner ? pixel_of(left.windows, row, k / channels) : kInPadding;
    if (pixel == kInPadding) return {};
    return *reinterpret_cast<const float4*>(&element(left.view, {0, 0, pixel, k % channels}));
  }
  const auto one = [&](Int i) {
    return k + i < inner ? left_value(left, statistics, {0, 0, row, k + i}) : 0;
  };
  return {one(0), one(1), one(2), one(3)};
}

}  // namespace tw::gpu
