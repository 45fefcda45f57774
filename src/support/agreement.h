#pragma once

#include "support/tensor.h"

namespace tw {

struct Agreement {
  double cosine = 1;
  double max_abs_error = 0;
};

/// Equal infinities, and NaN in both, agree. Any other such value gives a cosine of -1.
Agreement compare(const Tensor& found, const Tensor& wanted);

}  // namespace tw
