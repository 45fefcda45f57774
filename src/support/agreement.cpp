#include "support/agreement.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tw {

Agreement compare(const Tensor& found, const Tensor& wanted) {
  const auto a = found.to<double>();
  const auto b = wanted.to<double>();
  Agreement agreement;
  double dot = 0;
  double a_squared = 0;
  double b_squared = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (!std::isfinite(a[i]) || !std::isfinite(b[i])) {
      if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
      return {-1, std::numeric_limits<double>::infinity()};
    }
    dot += a[i] * b[i];
    a_squared += a[i] * a[i];
    b_squared += b[i] * b[i];
    agreement.max_abs_error = std::max(agreement.max_abs_error, std::fabs(a[i] - b[i]));
  }
  if (agreement.max_abs_error > 0)
    agreement.cosine = dot == 0 ? 0 : std::min(1.0, dot / std::sqrt(a_squared * b_squared));
  return agreement;
}

}  // namespace tw
