#include "support/agreement.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace tw {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();
/// A row has few values to average its errors over, so it may be this much further off.
constexpr double kRowAllowance = 4;

/// Of two sums of squares.
double ratio_of_norms(double error, double size) {
  return error == 0 ? 0 : size == 0 ? kUnbounded : std::sqrt(error / size);
}

template <class T, class MustBeEqual>
std::optional<std::string> first_mismatch(const std::vector<T>& found, const std::vector<T>& wanted,
                                          MustBeEqual must_be_equal) {
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (found[i] == wanted[i] || (std::isnan(found[i]) && std::isnan(wanted[i]))) continue;
    if (must_be_equal(found[i]) || must_be_equal(wanted[i]))
      return fmt::format("has {} at position {}, but needs {}", found[i], i, wanted[i]);
  }
  return {};
}

/// Over the finite values, which are in the same places.
Agreement measure(const std::vector<double>& found, const std::vector<double>& wanted,
                  std::int64_t width) {
  double largest = std::numeric_limits<double>::min();
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (std::isfinite(found[i])) largest = std::max({largest, fabs(found[i]), fabs(wanted[i])});
  }
  const double unit = std::ldexp(1.0, -std::ilogb(largest));  // Keeps float64 squares in range.

  Agreement agreement;
  std::vector<double> errors(found.size() / width);  // Sums of squares for each row, as is `sizes`.
  std::vector<double> sizes(errors.size());
  double dot = 0;
  double found_size = 0;
  for (std::size_t row = 0, i = 0; row < errors.size(); ++row) {
    for (; i < (row + 1) * width; ++i) {
      if (!std::isfinite(found[i])) continue;
      const double a = found[i] * unit;
      const double b = wanted[i] * unit;
      dot += a * b;
      found_size += a * a;
      sizes[row] += b * b;
      errors[row] += (a - b) * (a - b);
      agreement.max_abs_error = std::max(agreement.max_abs_error, fabs(found[i] - wanted[i]));
    }
  }
  if (agreement.max_abs_error == 0) return agreement;
  const double size = std::accumulate(sizes.begin(), sizes.end(), 0.0);
  agreement.cosine = dot == 0 ? 0 : std::min(1.0, dot / std::sqrt(found_size) / std::sqrt(size));
  agreement.relative_error =
      ratio_of_norms(std::accumulate(errors.begin(), errors.end(), 0.0), size);
  const double mean_size = size / static_cast<double>(sizes.size());
  for (std::int64_t row = 0; row < std::ssize(errors); ++row) {
    const double error = ratio_of_norms(errors[row], std::max(sizes[row], mean_size));
    if (error <= agreement.row_error) continue;
    agreement.row_error = error;
    agreement.worst_row = row;
  }
  return agreement;
}

}  // namespace

double Agreement::loss() const {
  const double error = std::max(relative_error, row_error / kRowAllowance);
  return mismatch ? kUnbounded : std::max(1 - cosine, error * error / 2);
}

std::optional<std::string> Agreement::shortfall(double min_cosine) const {
  // Two vectors of one length, at that cosine, are this far apart.
  const double allowed = std::sqrt(2 * (1 - min_cosine));
  if (mismatch) return mismatch;
  if (cosine < min_cosine)
    return fmt::format("has cosine {:.7f}, but needs {}", cosine, min_cosine);
  if (relative_error > allowed) {
    return fmt::format("has a relative error of {:.3g}, but may have {:.3g}", relative_error,
                       allowed);
  }
  if (row_error > kRowAllowance * allowed) {
    return fmt::format("has a relative error of {:.3g} in row {}, but a row may have {:.3g}",
                       row_error, worst_row, kRowAllowance * allowed);
  }
  return {};
}

Agreement compare(const Tensor& found, const Tensor& wanted) {
  if (wanted.count() == 0) return {};
  const auto a = found.to<double>();
  const auto b = wanted.to<double>();
  if (auto mismatch = first_mismatch(a, b, [](double x) { return !std::isfinite(x); }))
    return {-1, kUnbounded, kUnbounded, 0, kUnbounded, std::move(mismatch)};
  Agreement agreement = measure(a, b, wanted.shape().empty() ? 1 : wanted.shape().back());
  if (!is_float(wanted.dtype())) {
    agreement.mismatch = first_mismatch(found.to<std::int64_t>(), wanted.to<std::int64_t>(),
                                        [](std::int64_t) { return true; });
  }
  return agreement;
}

double default_min_cosine(DType precision) {
  return precision == DType::kF8 || precision == DType::kI8 ? 0.99
         : is_half(precision)                               ? 0.999
                                                            : 0.99999;
}

}  // namespace tw
