#include <cmath>

#include "targets/cpu/kernels/dense.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "targets/cpu/kernels/row_norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {
namespace {

/// The sum of (x - center), or of its squares.
template <bool kSquares>
HWY_INLINE float sum_around(const float* x, std::int64_t count, float center) {
  const auto add = [&](std::int64_t i, V sum) HWY_ATTR {
    const V offset = hn::Sub(load(x + i), splat(center));
    return kSquares ? hn::MulAdd(offset, offset, sum) : hn::Add(offset, sum);
  };
  V a = splat(0);
  V b = a;
  V c = a;
  V d = a;
  std::int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    a = add(i, a);
    b = add(i + kLanes, b);
    c = add(i + 2 * kLanes, c);
    d = add(i + 3 * kLanes, d);
  }
  for (; i + kLanes <= count; i += kLanes) a = add(i, a);
  float sum = hn::GetLane(hn::SumOfLanes(kD, hn::Add(hn::Add(a, b), hn::Add(c, d))));
  for (; i < count; ++i) sum += (x[i] - center) * (kSquares ? x[i] - center : 1);
  return sum;
}

}  // namespace

void normalize_each(const RowNorm& n) {
  const auto count = static_cast<float>(n.columns);
  const bool is_uniform = n.is_uniform;
  for (std::int64_t row = 0; row < n.rows; ++row) {
    const float* HWY_RESTRICT x = n.x.from(row, 0).data;
    float* HWY_RESTRICT out = n.out.from(row, 0).data;
    const float mean = n.centred ? sum_around<false>(x, n.columns, 0) / count : 0;
    const float scale = 1 / std::sqrt(sum_around<true>(x, n.columns, mean) / count + n.epsilon);
    std::int64_t i = 0;
    for (; i + kLanes <= n.columns; i += kLanes) {
      const V normal = hn::Mul(hn::Sub(load(x + i), splat(mean)), splat(scale));
      store(is_uniform ? hn::MulAdd(normal, splat(*n.gain), splat(*n.bias))
                       : hn::MulAdd(normal, load(n.gain + i), load(n.bias + i)),
            out + i);
    }
    for (; i < n.columns; ++i)
      out[i] = (x[i] - mean) * scale * n.gain[is_uniform ? 0 : i] + n.bias[is_uniform ? 0 : i];
  }
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(normalize_each);

void normalize_rows(const RowNorm& norm) { HWY_DYNAMIC_DISPATCH(normalize_each)(norm); }

}  // namespace tw::kernels
#endif
