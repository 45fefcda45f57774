// Kernels that reduce along or across rows.

#include <cmath>
#include <numeric>

#include "kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {

namespace {

Moments moments_of(RowBuffer& values, RowBuffer& squares, std::int64_t columns) {
  const auto count = static_cast<float>(columns);
  const float mean = values.sum() / count;
  squares.assign([&](std::int64_t i) HWY_ATTR {
    const V centered = hn::Sub(values.at(i), splat(mean));
    return hn::Mul(centered, centered);
  });
  return {count, mean, squares.sum(), 0};
}

Moments combined(std::span<const Moments> parts) {
  Moments all{};
  for (const Moments& part : parts) {
    all.count += part.count;
    all.mean += part.count * part.mean;
  }
  all.mean /= all.count;
  for (const Moments& part : parts) {
    const float offset = part.mean - all.mean;
    all.centered_squares += part.centered_squares + part.count * offset * offset;
  }
  return all;
}

}  // namespace

void moments(const Extent& extent, const Input& x, const Output& out) {
  RowBuffer values(extent);
  RowBuffer squares(extent);
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    values.read(x, row);
    const Moments found = moments_of(values, squares, extent.columns);
    std::memcpy(out.data + row * out.pitch, &found, sizeof found);
  }
}

/// With no `parts`, the rows are whole.
void layer_norm(const Extent& extent, const Input& x, const Input& gain, const Input& bias,
                const Input& moments, std::int64_t parts, float epsilon, bool centred,
                const Output& out) {
  RowBuffer values(extent);
  RowBuffer squares(extent);
  RowBuffer gains(extent);
  RowBuffer biases(extent);
  gains.read(gain, 0);
  biases.read(bias, 0);
  std::vector<Moments> given(parts);
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    values.read(x, row);
    if (parts > 0)
      std::memcpy(given.data(), moments.data + row * moments.pitch, parts * sizeof(Moments));
    const Moments all = parts > 0 ? combined(given) : moments_of(values, squares, extent.columns);
    const V mean = splat(centred ? all.mean : 0);
    const float power = all.centered_squares / all.count + (centred ? 0 : all.mean * all.mean);
    const V scale = splat(1 / std::sqrt(power + epsilon));
    values.assign([&](std::int64_t i) HWY_ATTR {
      const V normal = rounded(hn::Mul(hn::Sub(values.at(i), mean), scale), extent);
      return hn::Add(rounded(hn::Mul(normal, gains.at(i)), extent), biases.at(i));
    });
    values.write(out, row);
  }
}

void softmax(const Extent& extent, const Input& x, const Input& mask, float scale, BadRows bad_rows,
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
    const bool zeros = bad_rows == BadRows::kZeros
                           ? !std::isfinite(largest)
                           : bad_rows == BadRows::kZerosIfMasked && largest == -kInfinity;
    values.assign([&](std::int64_t i) HWY_ATTR {
      return zeros ? splat(0) : rounded(exponential(hn::Sub(values.at(i), splat(largest))), extent);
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
  RowBuffer result({extent.dtype, 1, 1, extent.saturation});
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    values.read(x, row);
    *result.data() = maximum ? values.max() : values.sum() * scale;
    result.write(out, row);
  }
}

/// With `sums`, each value becomes the sum so far.
void copy_rows(const Extent& extent, const Input& x, bool sums, const Output& out) {
  RowBuffer values(extent);
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    values.read(x, row);
    if (sums) std::partial_sum(values.data(), values.data() + extent.columns, values.data());
    values.write(out, row);
  }
}

void select(const Extent& extent, const Input& x, std::int64_t width, const Input& indices,
            const Output& out) {
  RowBuffer choices({extent.dtype, 1, width});
  RowBuffer values(extent);
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    choices.read(x, row);
    values.read(indices, row);
    for (float& value : std::span(values.data(), extent.columns)) {
      const bool in_range = value >= 0 && value < static_cast<float>(width);
      value = in_range ? choices.data()[static_cast<std::int64_t>(value)] : NAN;
    }
    values.write(out, row);
  }
}

void sum_partials(const Extent& extent, const Input& partials, const Output& out) {
  RowBuffer total(extent);
  RowBuffer next(extent);
  total.read(partials, 0);
  for (std::int64_t row = 1; row < extent.rows; ++row) {
    next.read(partials, row);
    total.assign([&](std::int64_t i)
                     HWY_ATTR { return rounded(hn::Add(total.at(i), next.at(i)), extent); });
  }
  total.write(out, 0);
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(moments);
HWY_EXPORT(layer_norm);
HWY_EXPORT(softmax);
HWY_EXPORT(normalize);
HWY_EXPORT(reduce_rows);
HWY_EXPORT(copy_rows);
HWY_EXPORT(select);
HWY_EXPORT(sum_partials);

void convert_rows(const Extent& extent, const Input& x, const Output& out) {
  HWY_DYNAMIC_DISPATCH(copy_rows)(extent, x, false, out);
}

void running_sums(const Extent& extent, const Input& x, const Output& out) {
  HWY_DYNAMIC_DISPATCH(copy_rows)(extent, x, true, out);
}

void select(const Extent& extent, const Input& x, std::int64_t width, const Input& indices,
            const Output& out) {
  HWY_DYNAMIC_DISPATCH(select)(extent, x, width, indices, out);
}

void layer_norm(const Extent& extent, const Input& x, const Input& gain, const Input& bias,
                float epsilon, const Output& out) {
  HWY_DYNAMIC_DISPATCH(layer_norm)(extent, x, gain, bias, {}, 0, epsilon, true, out);
}

void moments(const Extent& extent, const Input& x, const Output& out) {
  HWY_DYNAMIC_DISPATCH(moments)(extent, x, out);
}

void apply_moments(const Extent& extent, const Input& x, const Input& gain, const Input& bias,
                   const Input& moments, std::int64_t parts, float epsilon, const Output& out) {
  HWY_DYNAMIC_DISPATCH(layer_norm)(extent, x, gain, bias, moments, parts, epsilon, true, out);
}

void rms_norm(const Extent& extent, const Input& x, const Input& gain, const Input& moments,
              std::int64_t parts, float epsilon, const Output& out) {
  HWY_DYNAMIC_DISPATCH(layer_norm)(extent, x, gain, {}, moments, parts, epsilon, false, out);
}

void softmax(const Extent& extent, const Input& x, const Input& mask, float scale, BadRows bad_rows,
             const Output& out, const Output& sums) {
  HWY_DYNAMIC_DISPATCH(softmax)(extent, x, mask, scale, bad_rows, out, sums);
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
