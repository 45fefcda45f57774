#include "report/ipu_advice.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "targets/ipu21/audit/figures.h"

namespace tw::report {
namespace {

using ipu::Aspect;
using ipu::Cycles;
using enum Aspect;

auto grouped(double number) { return fmt::group_digits(std::llround(number)); }

/// A command for the package's model on the same tiles.
std::string command_for(const ipu::Package& package, const char* verb, DType precision,
                        std::string_view flags) {
  const int tiles = package.target.tiles;
  return fmt::format("tilewright {} MODEL --precision {}{} {}", verb, precision_flag(precision),
                     tiles == ipu::kChipTiles ? "" : fmt::format(" --tiles {}", tiles), flags);
}

class IpuAdviser {
 public:
  IpuAdviser(const ipu::Package& package, const ipu::Timing& timing, const Breakdown& breakdown,
             const ipu::audit::Audit& audit)
      : package_(package), timing_(timing), breakdown_(breakdown), audit_(audit) {}

  std::vector<Advice> advise() && {
    if (timing_.total == 0) return {};
    on_precision();
    on_exchange();
    on_balance();
    on_rearranging();
    on_patching();
    on_size();
    on_estimate();
    on_assumptions();
    on_memory();
    return std::move(advice_);
  }

 private:
  using Operator = Breakdown::Operator;

  double share(double cycles) const { return share_of(cycles, timing_.total); }

  std::string run_with(std::string_view flags) const {
    return command_for(package_, "run", package_.precision, flags);
  }

  template <class Measure>
  int worst_by(Measure measure) const {
    return static_cast<int>(std::ranges::max_element(breakdown_.operators, {}, measure) -
                            breakdown_.operators.begin());
  }

  Cycles total_of(Cycles Operator::*part) const {
    Cycles total = 0;
    for (const Operator& op : breakdown_.operators) total += op.*part;
    return total;
  }

  void add(Advice advice) {
    if (advice.stake > 0) advice_.push_back(std::move(advice));
  }

  /// Names the choices of the plan, among `aspects`, that the operator has.
  std::string choices_to_revisit(int op, std::initializer_list<Aspect> aspects) const {
    std::vector<std::string> found;
    for (const ipu::Notes::Choice& choice : breakdown_.operators[op].choices) {
      if (found.size() < 3 &&
          std::ranges::any_of(aspects, [&](Aspect a) { return choice.is_about(a); }))
        found.push_back(fmt::format("{} = {}", choice.aspect, choice.answer));
    }
    return found.empty() ? "" : fmt::format(" Its plan has {}.", fmt::join(found, "; "));
  }

  void on_precision() {
    const Cycles saving = total_of(&Operator::narrower_saving);
    const auto gemm = breakdown_.kernels.find("gemm");
    if (gemm == breakdown_.kernels.end()) return;
    if (package_.precision == DType::kF8) {
      const int op = worst_by(&Operator::narrower_saving);
      return add(
          {"calibration", share(saving), "Bring the float16 products into FP8",
           fmt::format("Products that stayed in float16 would take {} fewer modelled cycles "
                       "in FP8 on the same grids; {} gains most. Calibration decides that: give it "
                       "real samples, or pin \"precision\": \"fp8\" with --plan.",
                       grouped(saving), breakdown_.operators[op].name),
           run_with("--calibrate DIR --check"), op});
    }
    const bool from_f32 = package_.precision == DType::kF32;
    // Narrower values also halve what moves, and F32 vector kernels are priced at twice F16.
    const Cycles halved = timing_.critical_path.exchange +
                          (from_f32 ? timing_.critical_path.compute - gemm->second : 0);
    const Cycles stake = saving + halved / 2;
    add({"precision", share(stake), from_f32 ? "Run in float16" : "Run the products in FP8",
         fmt::format("Matrix products take {} modelled cycles of the critical path. On the same "
                     "grids they would take {} in {}, and {}. Check the accuracy.",
                     grouped(gemm->second), grouped(gemm->second - saving),
                     from_f32 ? "float16" : "FP8",
                     from_f32 ? "everything moves as half the bytes"
                              : "their operands move as half the bytes, but need casts"),
         command_for(package_, "run", from_f32 ? DType::kF16 : DType::kF8, "--check")});
  }

  void on_exchange() {
    const int number = worst_by([](const Operator& op) { return op.path.exchange; });
    const Operator& op = breakdown_.operators[number];
    add({"exchange", share(op.path.exchange), fmt::format("Move less data for {}", op.name),
         fmt::format("It has the longest exchanges: {} modelled cycles, against {} of compute. The "
                     "average tile's rows last {} of that.{}",
                     grouped(op.path.exchange), grouped(op.path.compute),
                     percent(share_of(op.mean_exchange, op.path.exchange)),
                     choices_to_revisit(number, {kGrid, kLeft, kRight, kReduction, kOwners})),
         explain_command(package_, op.name), number});
  }

  void on_balance() {
    const auto lost = [](const Operator& op) { return op.path.compute - op.mean_compute; };
    const int number = worst_by(lost);
    const Operator& op = breakdown_.operators[number];
    add({"balance", share(lost(op)), fmt::format("Spread {} more evenly", op.name),
         fmt::format("The critical path computes for {} modelled cycles in it, and the average "
                     "tile for {}{}.{}",
                     grouped(op.path.compute), grouped(op.mean_compute),
                     op.tiles > 0 && op.tiles < package_.target.tiles
                         ? fmt::format("; its widest kernel runs on {} of {} tiles",
                                       grouped(op.tiles), grouped(package_.target.tiles))
                         : "",
                     choices_to_revisit(number, {kGrid, kOwners, kBlocks})),
         explain_command(package_, op.name), number});
  }

  void on_rearranging() {
    const int number = worst_by(&Operator::rearranging);
    const Operator& op = breakdown_.operators[number];
    add({"rearranging", share(op.rearranging), fmt::format("Copy and cast less in {}", op.name),
         fmt::format("It spends {} modelled cycles on copies, casts and packing, which do no "
                     "arithmetic; all operators together spend {} of the run.{}",
                     grouped(op.rearranging), percent(share(total_of(&Operator::rearranging))),
                     choices_to_revisit(number, {kLeft, kRight, kFuseCast, kOwners})),
         explain_command(package_, op.name), number});
  }

  void on_patching() {
    const Cycles delay = total_delay(audit_);
    std::int64_t following = 0;
    std::int64_t sharing = 0;
    for (const ipu::audit::PhaseAudit& phase : audit_.phases) {
      if (std::ranges::max(phase.patch_delays) == 0) continue;
      following += phase.longest_repeat_list * phase.runs;
      sharing += phase.longest_sharing_list * phase.runs;
    }
    const std::string cost =
        fmt::format("Patching held barriers back by {} modelled cycles", grouped(delay));
    if (sharing > following) {
      return add({"sharing", share(delay), "Make the rows shorter",
                  cost + ", mostly because rows did not fit and had to share copies. A lower "
                         "\"most_fragments\" in the plan shortens them.",
                  run_with("--save-plan plan.json")});
    }
    add({"relocation", share(delay), "Follow the weights without patches",
         cost + ", to follow weights from layer to layer. Rows that switch their base need almost "
                "none, but run a little longer. Compare the two with audit --against.",
         run_with("--relocation switch")});
  }

  /// A small model's time goes to costs that do not grow with its batch.
  void on_size() {
    constexpr double kMostlyIdle = 0.5;
    const double idle = share(timing_.average_tile.waiting);
    if (idle < kMostlyIdle) return;
    add({"batch", idle, "Give the chip more work",
         fmt::format("The average tile waits for {} of the run, and {} barriers take {} of the "
                     "critical path. A larger batch, if the model has that dimension, would cost "
                     "much less for each sample, and "
                     "fewer --tiles may be nearly as fast.",
                     percent(idle), grouped(timing_.phases.size()),
                     percent(share(timing_.critical_path.waiting))),
         run_with("--dim batch=N")});
  }

  void on_estimate() {
    constexpr double kFarOff = 0.05;
    const double miss =
        share(std::abs(static_cast<double>(package_.estimated_cycles) - timing_.total));
    if (miss < kFarOff) return;
    advice_.push_back(
        {"estimate", 0, "The estimate was off",
         fmt::format("It is {} {} the schedule, so the search may have ranked plans wrongly. More "
                     "effort schedules more of the close ones.",
                     percent(miss), package_.estimated_cycles < timing_.total ? "below" : "above"),
         run_with("--effort 16")});
  }

  void on_assumptions() {
    constexpr double kLargelyAssumed = 0.15;
    if (share(timing_.assumed) < kLargelyAssumed) return;
    const int op = worst_by(&Operator::assumed);
    advice_.push_back(
        {"assumed", 0, "Much of this rests on assumed costs",
         fmt::format("{} of the critical path is in kernels not measured near their shapes, most "
                     "of all in {}. Do not choose between plans on a small difference there.",
                     percent(share(timing_.assumed)), breakdown_.operators[op].name),
         "", op});
  }

  void on_memory() {
    constexpr double kNearlyFull = 0.9;
    const auto fullest = std::ranges::max_element(package_.tile_bytes);
    if (*fullest < kNearlyFull * ipu::kSramBytes) return;
    advice_.push_back(
        {"memory", 0, "Memory is nearly full",
         fmt::format("Tile {} uses {} of its SRAM, so faster plans may have been ruled out for "
                     "lack of room.{}",
                     fullest - package_.tile_bytes.begin(),
                     percent(share_of(*fullest, ipu::kSramBytes)),
                     package_.target.tiles < ipu::kChipTiles ? " More --tiles would give them some."
                                                             : "")});
  }

  const ipu::Package& package_;
  const ipu::Timing& timing_;
  const Breakdown& breakdown_;
  const ipu::audit::Audit& audit_;
  std::vector<Advice> advice_;
};

}  // namespace

const char* precision_flag(DType precision) {
  return precision == DType::kF8 ? "fp8" : precision == DType::kF16 ? "f16" : "f32";
}

std::string explain_command(const ipu::Package& package, const std::string& op) {
  return command_for(package, "explain", package.precision, "--operator " + shell_word(op));
}

std::vector<Advice> advise(const ipu::Package& package, const ipu::Timing& timing,
                           const Breakdown& breakdown, const ipu::audit::Audit& audit) {
  return IpuAdviser(package, timing, breakdown, audit).advise();
}

}  // namespace tw::report
