#include "report/ipu_advice.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "targets/ipu21/audit/efficiency.h"

namespace tw::report {
namespace {

using Operator = Breakdown::Operator;

auto grouped(double number) { return fmt::group_digits(std::llround(number)); }

class IpuAdviser {
 public:
  IpuAdviser(const ipu::Package& package, const ipu::PipelineTiming& timing,
             const Breakdown& breakdown)
      : package_(package), timing_(timing), breakdown_(breakdown) {}

  std::vector<Advice> advise(const std::vector<Trial>& trials) && {
    if (timing_.total == 0) return {};
    for (const Trial& trial : trials) on_trial(trial);
    on_calibration();
    on_estimate();
    on_assumptions();
    on_memory();
    return std::move(advice_);
  }

 private:
  double share(double cycles) const { return share_of(cycles, timing_.total); }

  void note(const char* id, const char* headline, std::string reason, int op = -1) {
    advice_.push_back({id, 0, headline, std::move(reason), "", op});
  }

  void on_trial(const Trial& trial) {
    const double gain = 1 - share(static_cast<double>(trial.cycles) / trial.samples);
    if (gain <= 0) return;
    advice_.push_back(
        {trial.id, gain, trial.headline,
         fmt::format("Planned and scheduled that way, it takes {} modelled cycles, which is {} "
                     "fewer{}.{}",
                     grouped(trial.cycles), percent(gain),
                     trial.samples > 1 ? " for each sample" : "", trial.remark),
         trial.command.text()});
  }

  void on_calibration() {
    if (package_.f16_products.empty()) return;
    const auto op =
        std::ranges::find(breakdown_.operators, package_.f16_products[0], &Operator::name);
    note("calibration", "Some products stayed in float16",
         fmt::format(
             "Calibration or the plan kept {} out of FP8. Samples of real inputs, given "
             "with --calibrate, decide that best. A small convolution is also quicker in float16.",
             fmt::join(package_.f16_products, ", ")),
         op == breakdown_.operators.end() ? -1
                                          : static_cast<int>(op - breakdown_.operators.begin()));
  }

  void on_estimate() {
    constexpr double kFarOff = 0.05;
    const double miss =
        share(std::abs(static_cast<double>(estimated_cycles(package_)) - timing_.total));
    if (miss < kFarOff) return;
    note(
        "estimate", "The estimate was off",
        fmt::format("It is {} {} the schedule, so the search may have ranked plans wrongly.",
                    percent(miss), estimated_cycles(package_) < timing_.total ? "below" : "above"));
  }

  void on_assumptions() {
    constexpr double kLargelyAssumed = 0.15;
    const ipu::Cycles links = timing_.critical_path.links;
    if (share(links) >= kLargelyAssumed) {
      note("links", "Much of this rests on the links",
           fmt::format("They take {} of an inference, and their cost is guessed.",
                       percent(share(links))));
    }
    if (share(timing_.assumed.total() - links) < kLargelyAssumed || breakdown_.kinds.empty())
      return;
    const Breakdown::Kind& worst =
        *std::ranges::max_element(breakdown_.kinds, {}, &Breakdown::Kind::assumed);
    note("assumed", "Much of this rests on assumed costs",
         fmt::format("{} of the critical path is in kernels not measured near their shapes, most "
                     "of all in {}. The vendor's formulas price {}, and {} is guessed. Do not "
                     "choose between plans on a small difference there.",
                     percent(share(timing_.assumed.total() - links)), worst.title,
                     percent(share(timing_.assumed.vendor)),
                     percent(share(timing_.assumed.guessed - links))),
         static_cast<int>(worst.operators[0]));
  }

  void on_memory() {
    constexpr double kNearlyFull = 0.9;
    const auto fullest = ipu::audit::fullest_tile(package_);
    const double used = share_of(fullest.bytes, package_.target().machine.tile_bytes);
    if (used < kNearlyFull) return;
    note("memory", "Memory is nearly full",
         fmt::format("Tile {} uses {} of its SRAM, so faster plans may have been ruled out for "
                     "lack of room.",
                     fullest.name, percent(used)));
  }

  const ipu::Package& package_;
  const ipu::PipelineTiming& timing_;
  const Breakdown& breakdown_;
  std::vector<Advice> advice_;
};

}  // namespace

const char* precision_flag(DType precision) {
  switch (precision) {
    case DType::kF8: return "fp8";
    case DType::kF16: return "f16";
    case DType::kBF16: return "bf16";
    case DType::kI8: return "int8";
    case DType::kI4: return "int4";
    default: return "f32";
  }
}

std::vector<Advice> advise(const ipu::Package& package, const ipu::PipelineTiming& timing,
                           const Breakdown& breakdown, const std::vector<Trial>& trials) {
  return IpuAdviser(package, timing, breakdown).advise(trials);
}

}  // namespace tw::report
