#include "targets/ipu21/sim/range_watch.h"

#include <algorithm>
#include <utility>

#include "support/f143.h"

namespace tw::ipu::sim {
namespace {

/// Up to this much past the largest code, saturating is no worse than rounding.
constexpr float kRoundingMargin = 1.0625F;
/// FP8 has about 18 powers of two. With this much of them unused, small values start to vanish.
constexpr float kUnusedRange = 32;

}  // namespace

Tensor RangeWatch::convert_input(std::int64_t place, const Tensor& tensor, DType dtype) {
  if (dtype != DType::kF16 || tensor.dtype() == dtype) return to_device_type(tensor, dtype);
  const Tensor wide = tensor.cast(DType::kF32);
  if (std::ranges::any_of(wide.span<float>(), overflows_half))
    strains_.emplace(place, Strain{Strain::Kind::kClipped, place});
  return relieves(place) ? wide.cast(dtype) : to_device_type(wide, dtype);
}

void RangeWatch::run_step(const ComputeStep& step, std::int64_t place, int iteration,
                          const Run& run) {
  using enum Strain::Kind;
  if (step.calls.empty()) return;
  const Kernel kernel = step.calls[0].call.kernel;
  const bool casts = kernel == Kernel::kCast || kernel == Kernel::kCastToPanels;
  const int scale =
      step.scale(iteration) + (kernel == Kernel::kGemm ? std::exchange(shift_, 0) : 0);
  Numerics numerics{{.overflows = relieves(place)}};
  run(scale, numerics);
  if (numerics.saturation.happened)
    strains_.emplace(place, Strain{casts ? kInfiniteInFp8 : kClipped, place, iteration});

  const float largest = numerics.largest_cast;
  const float limit = std::ldexp(f143::kLargest, scale);
  if (largest == 0 || (largest <= limit * kRoundingMargin && largest >= limit / kUnusedRange))
    return;
  strains_.emplace(place, Strain{largest > limit ? kAboveFp8Scale : kBelowFp8Scale, place,
                                 iteration, largest, limit});
  if (!relieves(place)) return;
  shift_ += f143::scale_for(largest) - scale;
  run(f143::scale_for(largest), numerics);
}

std::vector<Strain> RangeWatch::strains() const {
  std::vector<Strain> all;
  all.reserve(strains_.size());
  for (const auto& [place, strain] : strains_) all.push_back(strain);
  return all;
}

}  // namespace tw::ipu::sim
