#include "kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pointwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {

void pointwise(Function function, const Extent& extent, std::span<const Input> in,
               const Output& out) {
  std::vector<RowBuffer> rows(in.size(), RowBuffer(extent));
  RowBuffer& a = rows.front();
  const RowBuffer& b = rows[rows.size() / 2];
  const RowBuffer& c = rows.back();
  const bool doubts_infinities = extent.saturation != nullptr && extent.saturation->overflows &&
                                 in.front().data != nullptr && in.back().data != nullptr;
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    for (std::size_t i = 0; i < in.size(); ++i) rows[i].read(in[i], row);
    a.assign([&](std::int64_t i) HWY_ATTR {
      return compute(function, a.at(i), b.at(i), c.at(i), extent, doubts_infinities);
    });
    a.write(out, row);
  }
}

void bias_gelu(Function form, const Extent& extent, const Input& x, const Input& bias,
               const Output& out) {
  RowBuffer values(extent);
  RowBuffer offsets(extent);
  offsets.read(bias, 0);
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    values.read(x, row);
    values.assign([&](std::int64_t i) HWY_ATTR {
      return gelu(form, rounded(hn::Add(values.at(i), offsets.at(i)), extent), extent);
    });
    values.write(out, row);
  }
}

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tw::kernels {

HWY_EXPORT(pointwise);
HWY_EXPORT(bias_gelu);

void pointwise(Function function, const Extent& extent, std::span<const Input> in,
               const Output& out) {
  HWY_DYNAMIC_DISPATCH(pointwise)(function, extent, in, out);
}

void bias_gelu(Function gelu, const Extent& extent, const Input& x, const Input& bias,
               const Output& out) {
  HWY_DYNAMIC_DISPATCH(bias_gelu)(gelu, extent, x, bias, out);
}

}  // namespace tw::kernels
#endif
