#include "targets/ipu21/target/underflow.h"

#include <algorithm>
#include <cmath>

namespace tw::ipu {
namespace {

bool has_tiny_row_or_column(const Tensor& wide) {
  const Shape& shape = wide.shape();
  if (shape.size() < 2) return false;
  const std::int64_t rows = shape[shape.size() - 2];
  const std::int64_t columns = shape.back();
  if (rows == 1 || columns == 1) return false;
  const auto is_tiny = [](float largest) { return largest > 0 && largest < kHalfUnderflow; };
  for (auto rest = wide.span<float>(); !rest.empty();) {
    std::vector<float> largest_in_column(columns);
    for (std::int64_t row = 0; row < rows; ++row, rest = rest.subspan(columns)) {
      for (std::int64_t i = 0; i < columns; ++i)
        largest_in_column[i] = std::max(largest_in_column[i], std::fabs(rest[i]));
      // An ordinary row is known as such from its first value or two.
      const auto values = rest.first(columns);
      if (std::ranges::all_of(values, [](float x) { return std::fabs(x) < kHalfUnderflow; }) &&
          std::ranges::any_of(values, underflows_half))
        return true;
    }
    if (std::ranges::any_of(largest_in_column, is_tiny)) return true;
  }
  return false;
}

}  // namespace

Underflow underflow_among(std::int64_t underflows, std::int64_t values, double usual_share) {
  if (underflows == 0) return Underflow::kNone;
  return static_cast<double>(underflows) > usual_share * static_cast<double>(values)
             ? Underflow::kMany
             : Underflow::kFew;
}

Underflow underflow_in(const Tensor& wide, double usual_share) {
  const Underflow by_count = underflow_among(
      std::ranges::count_if(wide.span<float>(), underflows_half), wide.count(), usual_share);
  return by_count == Underflow::kFew && has_tiny_row_or_column(wide) ? Underflow::kMany : by_count;
}

Tensor misrounded(const Tensor& wide) {
  Tensor result(wide.type());
  std::ranges::transform(wide.span<float>(), result.mutable_span<float>().begin(),
                         [](float x) { return underflows_half(x) ? farther_half(x) : x; });
  return result;
}

}  // namespace tw::ipu
