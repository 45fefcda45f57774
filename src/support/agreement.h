#pragma once

#include <optional>
#include <string>

#include "support/tensor.h"

namespace tw {

/// How near a result is to the right one.
struct Agreement {
  double cosine = 1;
  /// |found - wanted| / |wanted|. Unlike the cosine, it sees a wrong scale.
  double relative_error = 0;
  /// The same for the worst row, over the larger of its norm and the rows' root-mean-square norm.
  double row_error = 0;
  std::int64_t worst_row = 0;
  double max_abs_error = 0;
  /// The first element that has to be equal and is not: an integer, a boolean, NaN or an infinity.
  std::optional<std::string> mismatch = {};

  /// The worst of the measures, as the 1 - cosine whose tolerance it would just meet.
  double loss() const;
  /// What is wrong, such as "has cosine 0.9, but needs 0.999", or nothing if it is close enough.
  std::optional<std::string> shortfall(double min_cosine) const;
};

/// The tensors have equally many elements. The type and the rows are those of `wanted`.
Agreement compare(const Tensor& found, const Tensor& wanted);

/// The cosine that a result computed in this precision needs.
double default_min_cosine(DType precision);

}  // namespace tw
