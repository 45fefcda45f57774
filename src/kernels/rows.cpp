// Kernels that reduce along or across rows.

#include <cmath>

#include "kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {

void layer_norm(const Extent& extent, const Input& x, const Input& gain, const Input& bias,
                float epsilon, const Output& out) {
  RowBuffer values(extent);
  RowBuffer squares(extent);
  RowBuffer gains(extent);
  RowBuffer biases(extent);
  gains.read(gain, 0);
  biases.read(bias, 0);
  const auto width = static_cast<float>(extent.columns);
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    values.read(x, row);
    const V mean = splat(values.sum() / width);
    values.assign([&](std::int64_t i) HWY_ATTR { return hn::Sub(values.at(i), mean); });
    squares.assign([&](std::int64_t i) HWY_ATTR { return hn::Mul(values.at(i), values.at(i)); });
    const V scale = splat(1 / std::sqrt(squares.sum() / width + epsilon));
    values.assign([&](std::int64_t i) HWY_ATTR {
      const V normal = rounded(hn::Mul(values.at(i), scale), extent.dtype);
      return hn::Add(rounded(hn::Mul(normal, gains.at(i)), extent.dtype), biases.at(i));
    });
    values.write(out, row);
  }
}

void softmax(const Extent& extent, const Input& x, const Input& mask, float scale,
             const Output& out, const Output& sums) {
  RowBuffer values(extent);
  RowBuffer offsets(extent);
  RowBuffer total({DType::kF32, 1, 1});
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    values.read(x, row);
    offsets.read(mask, row);
    values.assign([&](std::int64_t i)
                      HWY_ATTR { return hn::MulAdd(values.at(i), splat(scale), offsets.at(i)); });
    const float largest = values.max();
    const V shift = splat(largest == -kInfinity ? 0 : largest);
    values.assign([&](std::int64_t i) HWY_ATTR {
      return rounded(exponential(hn::Sub(values.at(i), shift)), extent.dtype);
    });
    *total.data() = values.sum();
    values.write(out, row);
    total.write(sums, row);
  }
}

void normalize(const Extent& extent, const Input& x, const Input& sums, const Output& out) {
  RowBuffer values(extent);
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    float sum = 0;
    std::memcpy(&sum, sums.data + row * sums.pitch, sizeof sum);
    const V factor = splat(sum == 0 ? 0 : 1 / sum);
    values.read(x, row);
    values.assign([&](std::int64_t i) HWY_ATTR { return hn::Mul(values.at(i), factor); });
    values.write(out, row);
  }
}

void reduce_rows(const Extent& extent, const Input& x, bool maximum, float scale,
                 const Output& out) {
  RowBuffer values(extent);
  RowBuffer result({extent.dtype, 1, 1});
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    values.read(x, row);
    *result.data() = maximum ? values.max() : values.sum() * scale;
    result.write(out, row);
  }
}

void sum_partials(const Extent& extent, const Input& partials, const Output& out) {
  RowBuffer total(extent);
  RowBuffer next(extent);
  total.read(partials, 0);
  for (std::int64_t row = 1; row < extent.rows; ++row) {
    next.read(partials, row);
    total.assign([&](std::int64_t i)
                     HWY_ATTR { return rounded(hn::Add(total.at(i), next.at(i)), extent.dtype); });
  }
  total.write(out, 0);
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(layer_norm);
HWY_EXPORT(softmax);
HWY_EXPORT(normalize);
HWY_EXPORT(reduce_rows);
HWY_EXPORT(sum_partials);

void layer_norm(const Extent& extent, const Input& x, const Input& gain, const Input& bias,
                float epsilon, const Output& out) {
  HWY_DYNAMIC_DISPATCH(layer_norm)(extent, x, gain, bias, epsilon, out);
}

void softmax(const Extent& extent, const Input& x, const Input& mask, float scale,
             const Output& out, const Output& sums) {
  HWY_DYNAMIC_DISPATCH(softmax)(extent, x, mask, scale, out, sums);
}

void normalize(const Extent& extent, const Input& x, const Input& sums, const Output& out) {
  HWY_DYNAMIC_DISPATCH(normalize)(extent, x, sums, out);
}

void row_sum(const Extent& extent, const Input& x, float scale, const Output& out) {
  HWY_DYNAMIC_DISPATCH(reduce_rows)(extent, x, false, scale, out);
}

void row_max(const Extent& extent, const Input& x, const Output& out) {
  HWY_DYNAMIC_DISPATCH(reduce_rows)(extent, x, true, 1, out);
}

void sum_partials(const Extent& extent, const Input& partials, const Output& out) {
  HWY_DYNAMIC_DISPATCH(sum_partials)(extent, partials, out);
}

}  // namespace tw::kernels
#endif
