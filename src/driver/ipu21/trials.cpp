#include "driver/ipu21/trials.h"

#include <fmt/format.h>

#include "driver/core/pasteable.h"
#include "driver/ipu21/compile_job.h"
#include "support/error.h"
#include "targets/ipu21/audit/efficiency.h"

namespace tw::driver {
namespace {

using report::Trial;

/// What --check asks of FP8.
constexpr double kLeastCosine = 0.99;
/// A larger batch is worth a trial below this share of peak, or if the average tile waits for this
/// share of the run.
constexpr double kLowShareOfPeak = 0.25;
constexpr double kOftenIdle = 0.25;

class Trials {
 public:
  explicit Trials(const Baseline& base) : base_(base) {}

  std::vector<Trial> run() && {
    try_narrower_precision();
    try_whole_chip();
    try_larger_batch();
    try_free_search();
    try_free_relocation();
    return std::move(trials_);
  }

 private:
  /// A plan suits one precision, shape and number of tiles, so a change of those leaves it out.
  Options without_plan() const {
    Options options = base_.options;
    options.ipu21.plan.reset();
    return options;
  }

  void attempt(Trial trial, const Options& options) {
    attempt(std::move(trial), options, base_.types, base_.inputs);
  }

  void attempt(Trial trial, Options options, const graph::InputTypes& types,
               const NamedTensors& inputs) {
    options.dump_stage.clear();
    try {
      const CompileJob job = make_compile_job(base_.source, options, types, inputs);
      const ipu::Forecast found = forecast(job.model, job.options);
      if (found.cosine < kLeastCosine) return;
      trial.cycles = found.cycles;
    } catch (const Error&) {
      return;
    }
    trials_.push_back(std::move(trial));
  }

  void try_narrower_precision() {
    if (base_.package.precision == DType::kF8) return;
    const bool to_fp8 = base_.package.precision == DType::kF16;
    Options options = without_plan();
    options.precision = to_fp8 ? DType::kF8 : DType::kF16;
    attempt({.id = "precision",
             .headline = to_fp8 ? "Run the products in FP8" : "Run in float16",
             .command = base_.command.without({"--plan", "--min-cosine"})
                            .with({"--precision", report::precision_flag(*options.precision)})
                            .with({"--check"}),
             .remark = " The command checks the accuracy."},
            options);
  }

  void try_whole_chip() {
    if (base_.package.target().tiles == ipu::kChipTiles) return;
    Options options = without_plan();
    options.tiles.reset();
    attempt({"tiles", "Use every tile", base_.command.without({"--plan", "--tiles"})}, options);
  }

  void try_larger_batch() {
    const ipu::audit::Efficiency efficiency(base_.package, base_.timing, 1);
    if (efficiency.peak_share >= kLowShareOfPeak &&
        report::share_of(base_.timing.average_tile.waiting, base_.timing.total) < kOftenIdle)
      return;
    // The first that fits.
    const std::size_t before = trials_.size();
    for (const int factor : {16, 4, 2}) {
      const auto larger = with_larger_batch(base_.command.without({"--plan"}),
                                            base_.source.inputs(), base_.types, factor);
      if (!larger || trials_.size() > before) return;
      attempt({.id = "batch",
               .headline = fmt::format("Make {} {} times as large", larger->dimension, factor),
               .command = larger->command,
               .samples = factor},
              without_plan(), larger->types, {});
    }
  }

  void try_free_search() {
    Options options = without_plan();
    if (!base_.options.ipu21.plan && !options.ipu21.cost_model &&
        options.effort.value_or(ipu::kDefaultEffort) >= ipu::kDefaultEffort)
      return;
    options.effort.reset();
    options.ipu21.cost_model.reset();
    attempt({"search", "Let the planner search",
             base_.command.without({"--plan", "--effort", "--cost-model"})},
            options);
  }

  void try_free_relocation() {
    Options options = base_.options;
    if (options.ipu21.exchange.rules == ipu::RowRules()) return;
    options.ipu21.exchange = {};
    attempt({"relocation", "Let the compiler choose how rows follow weights",
             base_.command.without({"--relocation", "--patcher", "--pointers", "--order"})},
            options);
  }

  const Baseline& base_;
  std::vector<Trial> trials_;
};

}  // namespace

std::vector<Trial> try_changes(const Baseline& baseline) { return Trials(baseline).run(); }

}  // namespace tw::driver
