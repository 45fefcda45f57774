#pragma once

#include "support/tensor.h"

namespace tw::ipu {

/// How many of a tensor's values are too small for float16.
enum class Underflow : std::uint8_t {
  kNone,
  kFew,  // No more than any model has, by chance or in an activation's tail.
  kMany,
};

/// kMany if more than `usual_share` of the values underflow.
Underflow underflow_among(std::int64_t underflows, std::int64_t values, double usual_share);

/// The same for a float32 tensor that is to be rounded to float16. A whole row or column of a
/// matrix counts as many, since that does not happen by chance.
Underflow underflow_in(const Tensor& wide, double usual_share);

/// A float32 tensor with each value that underflows moved to the half that it does not round to.
Tensor misrounded(const Tensor& wide);

}  // namespace tw::ipu
