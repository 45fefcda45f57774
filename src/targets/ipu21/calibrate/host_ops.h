#pragma once

#include <span>

#include "support/function.h"
#include "support/tensor.h"

/// Whole F32 tensors through the vectorised kernels, on every core.
namespace tw::ipu::calibrate {

Tensor pointwise(Function function, std::span<const Tensor> operands, const Shape& shape);
Tensor matmul(const Tensor& left, const Tensor& right);
Tensor layer_norm(const Tensor& x, const Tensor& gain, const Tensor& bias, float epsilon);
Tensor reduce(Reduction reduction, const Tensor& x);

struct Exponentials {
  Tensor values;
  Tensor sums;
};
Exponentials exponentials(const Tensor& x, float scale, const Tensor* mask, BadRows bad_rows);
Tensor normalize(const Tensor& x, const Tensor& sums);

/// Among the finite values.
float largest_magnitude(const Tensor& x);
/// Each value as it would be after a cast to FP8.
Tensor rounded_to_fp8(const Tensor& x, int scale);

}  // namespace tw::ipu::calibrate
