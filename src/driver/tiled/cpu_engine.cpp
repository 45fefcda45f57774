#include <bit>

#include "driver/tiled/engine.h"
#include "driver/tiled/replays.h"
#include "support/arithmetic.h"
#include "support/parallel.h"
#include "targets/cpu/bandwidth.h"
#include "targets/cpu/executable.h"
#include "tiled/in_place.h"
#include "tiled/weight_formats.h"

namespace tw::driver {
namespace {

/// DynamicQuantizeLinear does, with one scale for a whole tensor.
bool rounds_rows_together(const tiled::Program& program) {
  return std::ranges::any_of(program.operators, [](const tiled::Operator& op) {
    return std::holds_alternative<tiled::Extremes>(op.whole.work);
  });
}

std::unique_ptr<Runtime> start_threads(const Options& options) {
  return std::make_unique<Runtime>(
      RuntimeOptions{.workers = options.threads,
                     .dispatcher = options.cpu.fill ? Dispatcher::kDedicated : Dispatcher::kWorkers,
                     .fill = options.cpu.fill.value_or(FillPolicy::kSplit),
                     .gating = options.cpu.gating,
                     .swimlane = options.profile,
                     .task_slots = 1});
}

class CpuEngine : public Engine {
 public:
  CpuEngine(NamedTensors weights, const Options& options)
      : Engine(options),
        weights_(std::move(weights), options.quantizer()),
        runtime_(options.cpu.lends_threads != nullptr ? nullptr : start_threads(options)) {}
  CpuEngine(const CpuEngine&) = delete;
  CpuEngine& operator=(const CpuEngine&) = delete;
  ~CpuEngine() override {
    runtime_.reset();
    programs_.clear();
  }

  bool supports(const graph::Op& op) const override { return tiled::supports(op); }
  tiled::WeightSource weights() override { return weights_.source(); }
  void adopt_matrices(graph::Graph& graph, bool may_add) override {
    weights_.adopt_matrices(graph, may_add);
  }

  tiled::PageStore& make_cache(const std::vector<tiled::CacheShape>& layers) override {
    const int usual = options().precision.value_or(DType::kF32) == DType::kF32 ? 32 : 16;
    cache_ = std::make_unique<cpu::PageCache>(
        layers, options().cache_bits > 0 ? options().cache_bits : usual);
    return *cache_;
  }
  tiled::StateStore* make_states(const std::vector<std::int64_t>& floats) override {
    states_ = std::make_unique<cpu::StateCache>(floats);
    return states_.get();
  }
  /// Padding costs next to nothing, but threads share out rows evenly only if there is little.
  std::int64_t padded_rows(std::int64_t rows) const override {
    const auto doubling =
        static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(rows)));
    return rows == 1 ? 1 : round_up(rows, std::max<std::int64_t>(8, doubling / 4));
  }
  double measure_bandwidth() override {
    return cpu::reading_speed(weights_.all_packed(), runtime());
  }

  void replace_threads() override {
    if (options().threads == 1 && !options().cpu.fill) return;
    // Destroying the runtime would join threads that this process does not have.
    if (runtime_) static_cast<void>(std::exchange(runtime_, start_threads(options())).release());
    for (auto& [key, program] : programs_) static_cast<void>(program.release());
    programs_.clear();
  }

 private:
  class Program : public Recorded {
   public:
    Program(CpuEngine& engine, cpu::BoundProgram bound, const tiled::Schedule& schedule)
        : engine_(engine),
          executable_(std::make_shared<cpu::Executable>(
              std::move(bound), schedule, engine.runtime(), engine.options().profile)) {
      const cpu::BoundProgram& own = executable_->program();
      facts = {own.products(),
               {},
               own.weight_bytes(),
               own.program().caches,
               rounds_rows_together(own.program()),
               own.program().states};
    }

    NamedTensors run(std::span<const Tensor> inputs, const tiled::StepRows& rows,
                     const Poll& poll) override {
      if (!facts.caches.empty()) engine_.cache_->locate(rows.places.first(rows.live));
      engine_.workspace_.parameters = {engine_.cache_.get(), rows, engine_.states_.get()};
      if (formats::Importance* importance = engine_.options().cpu.adds_importance_to)
        return executable_->program().run_measuring(engine_.workspace_, inputs, *importance);
      if (engine_.options().profile)
        engine_.running_.add(executable_, inputs, engine_.workspace_.parameters);
      NamedTensors results = executable_->run(engine_.runtime(), engine_.workspace_, inputs, poll);
      facts.weight_bytes = executable_->program().weight_bytes();
      return results;
    }
    NamedTensors run_probed(std::span<const Tensor> inputs, const Probe& probe) override {
      return executable_->program().run_in_order(engine_.workspace_, inputs, probe);
    }

   private:
    CpuEngine& engine_;
    std::shared_ptr<cpu::Executable> executable_;
  };

  Runtime& runtime() {
    return runtime_ ? *runtime_ : dynamic_cast<CpuEngine&>(*options().cpu.lends_threads).runtime();
  }

  tiled::Repertoire repertoire() const override { return tiled::Repertoire::kFull; }

  std::unique_ptr<Recorded> compile(tiled::Program program, const Poll& poll) override {
    if (const auto& quantizer = options().cpu.takes_weights_of)
      tiled::round_weights(program, *quantizer, weights());
    const ThreadLimit alone(1);
    cpu::BoundProgram bound(concatenate_in_place(std::move(program)), weights_, options().threads);
    weights_.pack(runtime());
    const tiled::Schedule schedule = tiled::schedule(bound.program(), bound.placement());
    inspect(bound.program(), bound.placement(), schedule);
    if (poll) poll();
    return std::make_unique<Program>(*this, std::move(bound), schedule);
  }
  std::function<Swimlane()> take_swimlane() override {
    last_ = std::exchange(running_, {});
    return [taken = runtime().take_swimlane()] { return taken; };
  }
  double measure_parallelism() override { return last_.parallelism(); }
  std::vector<report::Prediction> predict() override {
    return last_.predictions(weights_.all_packed());
  }

  cpu::Weights weights_;
  cpu::Workspace workspace_;
  std::unique_ptr<cpu::PageCache> cache_;
  std::unique_ptr<cpu::StateCache> states_;
  Replays running_, last_;  // Of this timed work, and of the last.
  std::unique_ptr<Runtime> runtime_;
};

}  // namespace

std::unique_ptr<Engine> make_cpu_engine(NamedTensors weights, const Options& options) {
  return std::make_unique<CpuEngine>(std::move(weights), options);
}

}  // namespace tw::driver
