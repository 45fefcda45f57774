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

/// By chance a few values in a million underflow.
constexpr double kUsualUnderflow = 1.0 / 1024;
/// A function that tends to zero gives such values for much of an ordinary tensor.
constexpr double kUsualUnderflowInTail = 0.75;

/// The share of a kernel's results that may underflow with nothing amiss.
double usual_underflow(const KernelCall& call) {
  using enum Function;
  // Softmax keeps the largest of each row, beside which the others do not count.
  if (call.kernel == Kernel::kSoftmax || call.kernel == Kernel::kCacheSoftmax ||
      call.kernel == Kernel::kNormalize)
    return HUGE_VAL;
  constexpr std::array kWithTail{kExp, kSigmoid, kGeluErf, kGeluTanh, kGeluQuick, kSilu};
  const bool has_tail =
      call.kernel == Kernel::kBiasGelu || call.kernel == Kernel::kGate ||
      (call.kernel == Kernel::kPointwise && std::ranges::count(kWithTail, call.function) > 0);
  return has_tail ? kUsualUnderflowInTail : kUsualUnderflow;
}

}  // namespace

kernels::Saturation RangeWatch::saturation_at(std::int64_t place) const {
  if (!relief_ || place > relief_->place) return {};
  return {.overflows = !relief_->of_underflow, .misrounds = relief_->of_underflow};
}

void RangeWatch::note(const Strain& strain) {
  Strain& known = strains_.try_emplace({strain.place, strain.is_underflow()}, strain).first->second;
  if (strain.is_underflow() && strain.kind > known.kind) known = strain;
}

void RangeWatch::note(Underflow underflow, std::int64_t place, int iteration) {
  using enum Strain::Kind;
  if (underflow != Underflow::kNone)
    note({underflow == Underflow::kMany ? kManyUnderflowed : kFewUnderflowed, place, iteration});
}

Tensor RangeWatch::convert_input(std::int64_t place, const Tensor& tensor, DType dtype) {
  if (dtype != DType::kF16 || tensor.dtype() == dtype) return to_device_type(tensor, dtype);
  const kernels::Saturation saturation = saturation_at(place);
  Tensor wide = tensor.cast(DType::kF32);
  if (std::ranges::any_of(wide.span<float>(), overflows_half))
    note({Strain::Kind::kClipped, place});
  note(underflow_in(wide, kUsualUnderflow), place);
  if (saturation.misrounds) wide = misrounded(wide);
  return saturation.overflows ? wide.cast(dtype) : to_device_type(wide, dtype);
}

void RangeWatch::note(const Chip::TinyWeight& weight) {
  note(weight.has_many ? Underflow::kMany : Underflow::kFew, weight.step, weight.iteration);
}

void RangeWatch::run_step(const ComputeStep& step, std::int64_t place, int iteration,
                          const Run& run) {
  using enum Strain::Kind;
  if (step.calls.empty()) return;
  const Kernel kernel = step.calls[0].call.kernel;
  const bool casts = kernel == Kernel::kCast || kernel == Kernel::kCastToPanels;
  const int scale = step.scale(iteration) + (streams_panels(kernel) ? std::exchange(shift_, 0) : 0);
  Numerics numerics{saturation_at(place)};
  run(scale, numerics);
  if (numerics.saturation.happened) note({casts ? kInfiniteInFp8 : kClipped, place, iteration});
  if (const std::int64_t underflows = numerics.saturation.underflows) {
    note(underflow_among(underflows, roundings_in(step), usual_underflow(step.calls[0].call)),
         place, iteration);
  }

  const float largest = numerics.largest_cast;
  const float limit = std::ldexp(f143::kLargest, scale);
  if (largest == 0 || (largest <= limit * kRoundingMargin && largest >= limit / kUnusedRange))
    return;
  note({largest > limit ? kAboveFp8Scale : kBelowFp8Scale, place, iteration, largest, limit});
  if (!numerics.saturation.overflows) return;
  shift_ += f143::scale_for(largest) - scale;
  run(f143::scale_for(largest), numerics);
}

std::vector<Strain> RangeWatch::strains() const {
  std::vector<Strain> all;
  all.reserve(strains_.size());
  for (const auto& [key, strain] : strains_) all.push_back(strain);
  return all;
}

}  // namespace tw::ipu::sim
