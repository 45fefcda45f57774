#include <bit>

#include "driver/tiled/engine.h"
#include "support/error.h"
#include "targets/cuda/run/executable.h"

namespace tw::driver {
namespace {

class CudaEngine : public Engine {
 public:
  CudaEngine(NamedTensors weights, const Options& options)
      : Engine(options),
        weights_(std::make_unique<gpu::Weights>(std::move(weights), options.quantizer())) {
    if (options.dump_stage.empty()) device();  // A dump is worth having with no GPU.
  }
  CudaEngine(const CudaEngine&) = delete;
  CudaEngine& operator=(const CudaEngine&) = delete;
  ~CudaEngine() override {
    if (gpu_ && gpu_->is_hung()) abandon();
    programs_.clear();
  }

  std::optional<std::string> gpu() override { return device().name(); }

  bool supports(const graph::Op& op) const override { return gpu::supports(op); }
  tiled::WeightSource weights() override { return held().source(); }
  void adopt_matrices(graph::Graph& graph, bool may_add) override {
    held().adopt_matrices(graph, may_add);
  }
  void round_weights(graph::Graph& model) const override {
    tiled::round_weights(model, held().quantizer());
  }

  tiled::PageStore& make_cache(const std::vector<tiled::CacheShape>& layers) override {
    cache_ = std::make_unique<gpu::PageCache>(
        device(), gpu::PageLayout(layers, options().precision == DType::kBF16));
    return *cache_;
  }
  bool has_token_loop() const override { return true; }
  /// Few programs then serve every prompt, and each program's first run is slow.
  std::int64_t padded_rows(std::int64_t rows) const override {
    return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(rows)));
  }
  double measure_bandwidth() override { return device().copy_bandwidth(); }

  void replace_threads() override { abandon(); }

 private:
  class Program : public Recorded {
   public:
    Program(CudaEngine& engine, gpu::Plan plan)
        : engine_(engine), executable_(std::move(plan), engine.device(), engine.held()) {
      const tiled::Program& program = executable_.plan().program;
      facts = {.weight_bytes = executable_.memory().weight_bytes(), .caches = program.caches};
      for (const gpu::Stage& stage : executable_.plan().stages) {
        for (std::size_t i = stage.first; i < stage.end; ++i) {
          const tiled::Operator& op = program.operators[static_cast<tiled::OperatorId>(i)];
          if (const auto type = arithmetic_of(op, executable_.memory().locations()))
            ++facts.products[*type];
          if (stage.on_host &&
              (facts.host_nodes.empty() || facts.host_nodes.back() != op.origin.name))
            facts.host_nodes.push_back(op.origin.name);
        }
      }
    }

    NamedTensors run(std::span<const Tensor> inputs, const tiled::StepRows& step,
                     const Poll& poll) override {
      return executable_.run(inputs, rows(step.places), poll);
    }
    NamedTensors run_probed(std::span<const Tensor> inputs, const Probe& probe) override {
      return executable_.run_probed(inputs, probe);
    }
    std::int64_t most_greedy_steps() const override { return executable_.most_greedy_steps(); }
    gpu::ChosenTokens run_greedily(const GreedySteps& steps, const Poll& poll) override {
      return executable_.run_greedily(steps.inputs, rows(steps.places), steps.rows,
                                      steps.stop_tokens, poll);
    }

   private:
    gpu::Rows rows(std::span<const tiled::Place> places) const {
      return {places.empty() ? nullptr : engine_.cache_.get(), places};
    }

    CudaEngine& engine_;
    gpu::Executable executable_;
  };

  gpu::Weights& held() const {
    require(weights_ != nullptr,
            "CUDA cannot be used in the child of a fork\n  help: load the model in the child, "
            "before the parent has used the GPU, or start the child with 'spawn'");
    return *weights_;
  }
  gpu::Gpu& device() {
    held();
    if (!gpu_) gpu_ = std::make_unique<gpu::Gpu>(options().profile);
    return *gpu_;
  }

  /// Lets go of the device's memory without freeing it, which would block or is not ours to do.
  void abandon() {
    for (auto& [key, program] : programs_) static_cast<void>(program.release());
    programs_.clear();
    static_cast<void>(
        std::make_unique<decltype(swimlane_)>(std::exchange(swimlane_, {})).release());
    static_cast<void>(cache_.release());
    static_cast<void>(gpu_.release());
    static_cast<void>(weights_.release());
  }

  tiled::Repertoire repertoire() const override { return tiled::Repertoire::kBasic; }
  std::unique_ptr<Recorded> compile(tiled::Program program, const Poll& poll) override {
    const bool only_dumps = !options().dump_stage.empty() && !gpu::has_device();
    gpu::Plan plan = gpu::make_plan(std::move(program), only_dumps ? gpu::Card() : device().card());
    inspect(plan.program, plan.placement, plan.schedule);
    if (poll) poll();
    return std::make_unique<Program>(*this, std::move(plan));
  }
  std::function<Swimlane()> take_swimlane() override { return device().take_swimlane(); }

  std::unique_ptr<gpu::Weights> weights_;
  std::unique_ptr<gpu::Gpu> gpu_;
  std::unique_ptr<gpu::PageCache> cache_;
};

}  // namespace

std::unique_ptr<Engine> make_cuda_engine(NamedTensors weights, const Options& options) {
  return std::make_unique<CudaEngine>(std::move(weights), options);
}

}  // namespace tw::driver
