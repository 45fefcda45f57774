#include <bit>

#include "driver/tiled/engine.h"
#include "driver/tiled/replays.h"
#include "support/arithmetic.h"
#include "support/parallel.h"
#include "targets/cpu/bandwidth.h"
#include "targets/cpu/executable.h"
#include "targets/cuda/formats.h"
#include "tiled/in_place.h"

namespace tw::driver {
namespace {

/// A decoder reads each weight once in a step, so its formats are for size. Others' are for speed.
std::optional<kernels::Format> format_for(const Shape& matrix, std::optional<DType> precision,
                                          std::optional<std::int64_t> vocabulary) {
  using enum kernels::Format;
  constexpr std::int64_t kMostInOneSum = 1 << 16;  // Bytes whose products fit 32 bits.
  if (!precision || matrix[0] < tiled::kFewestRoundedRows) return {};
  switch (*precision) {
    case DType::kF32: return vocabulary ? std::optional(kF32) : std::nullopt;
    case DType::kBF16: return kernels::can_multiply_pairs() ? kBF16Pairs : kBF16;
    case DType::kI8: return vocabulary || matrix[0] > kMostInOneSum ? kInt8 : kMixedBytes;
    // Nothing comes after the output layer to average its errors out.
    default: return matrix[1] == vocabulary ? kInt8 : kInt4;
  }
}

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
        weights_(std::move(weights),
                 [this](const Shape& matrix) {
                   return format_for(matrix, this->options().precision, vocabulary_);
                 }),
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

  void expect_vocabulary(std::int64_t size) override { vocabulary_ = size; }
  tiled::PageStore& make_cache(const std::vector<tiled::CacheShape>& layers) override {
    const bool is_narrow = options().precision.value_or(DType::kF32) != DType::kF32;
    cache_ = std::make_unique<cpu::PageCache>(layers, is_narrow);
    return *cache_;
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
               rounds_rows_together(own.program())};
    }

    NamedTensors run(std::span<const Tensor> inputs, const tiled::StepRows& rows,
                     const Poll& poll) override {
      if (!facts.caches.empty()) engine_.cache_->locate(rows.places.first(rows.live));
      engine_.workspace_.parameters = {engine_.cache_.get(), rows};
      if (engine_.options().profile)
        engine_.running_.add(executable_, inputs, engine_.workspace_.parameters);
      return executable_->run(engine_.runtime(), engine_.workspace_, inputs, poll);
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
    if (const auto precision = options().cpu.rounds_as_cuda)
      gpu::round_weights(program, {*precision, vocabulary_.value_or(0)}, weights());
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

  std::optional<std::int64_t> vocabulary_;
  cpu::Weights weights_;
  cpu::Workspace workspace_;
  std::unique_ptr<cpu::PageCache> cache_;
  Replays running_, last_;  // Of this timed work, and of the last.
  std::unique_ptr<Runtime> runtime_;
};

}  // namespace

std::unique_ptr<Engine> make_cpu_engine(NamedTensors weights, const Options& options) {
  return std::make_unique<CpuEngine>(std::move(weights), options);
}

}  // namespace tw::driver
