#pragma once

#include "support/tensor.h"

/// What FP8 makes of whole float32 tensors, worked out on every core.
namespace tw::ipu::calibrate {

struct Range {
  float largest = 0;  // Of the finite magnitudes.
  bool has_infinity = false;
};
Range range_of(const Tensor& x);

/// Each value as it would be after a cast to FP8.
Tensor rounded_to_fp8(const Tensor& x, int scale);

}  // namespace tw::ipu::calibrate
