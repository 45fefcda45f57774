#include <algorithm>
#include <list>

#include "driver/backend.h"
#include "driver/graph_cache.h"
#include "report/cpu_page.h"
#include "runtime/core/chrome_trace.h"
#include "support/error.h"
#include "support/files.h"
#include "support/parallel.h"
#include "targets/cpu/executable.h"
#include "targets/cpu/tiling.h"

namespace tw::driver {
namespace {

class CpuBackend : public Backend {
 public:
  CpuBackend(const ModelFile& model, Options options)
      : title_(model.name),
        options_(std::move(options)),
        source_(model, onnx::ExternalData::kLeaveInFile),
        weights_(source_.take_matrices()),
        graphs_(source_, tiled::supports,
                [this](graph::Graph& graph, bool is_first) {
                  weights_.adopt_matrices(graph, is_first);
                }),
        crew_(std::make_unique<Crew>(options_)) {}

  const std::vector<graph::InputSpec>& inputs() const override { return source_.inputs(); }
  std::vector<graph::OutputSpec> outputs() const override { return source_.outputs(); }
  NamedTensors seeded_inputs(const graph::InputTypes& types) const override {
    return source_.seeded(types);
  }

  void prepare(const graph::InputTypes& types, const NamedTensors& /*inputs*/,
               const Hooks& hooks) override {
    executable_for(types, hooks.poll);
  }

  NamedTensors run(const NamedTensors& inputs, const Hooks& hooks) override {
    std::vector<Tensor> ordered;
    for (const graph::InputSpec& spec : source_.inputs()) {
      require(inputs.contains(spec.name) || spec.has_default, "input '{}' is missing", spec.name);
      if (inputs.contains(spec.name)) ordered.push_back(inputs.at(spec.name));
    }
    cpu::Executable& executable =
        executable_for(graph::resolve(source_.inputs(), {}, inputs), hooks.poll);
    if (hooks.probe) return executable.program().run_in_order(workspace_, ordered, hooks.probe);
    Runtime& runtime = crew_->runtime;
    if (options_.profile) runtime.take_swimlane();  // What a failed run has left.
    const auto start = std::chrono::steady_clock::now();
    NamedTensors outputs = executable.run(runtime, workspace_, ordered, hooks.poll);
    run_time_ = std::chrono::steady_clock::now() - start;
    if (options_.profile) swimlane_ = runtime.take_swimlane();
    return outputs;
  }

  void replace_threads() override {
    if (options_.threads == 1) return;
    auto fresh = std::make_unique<Crew>(options_);
    // Destroying it would join threads that this process does not have.
    static_cast<void>(std::exchange(crew_, std::move(fresh)).release());
  }

  void write_report(const std::filesystem::path& path, std::optional<double> seconds) override {
    write_file(path, {report::cpu_page(swimlane(), title_, seconds.value_or(run_time_.count()))});
  }
  void write_trace(const std::filesystem::path& path) override {
    write_file(path, {runtime::chrome_trace(swimlane())});
  }

 private:
  struct Recorded {
    graph::InputTypes input_types;
    std::unique_ptr<cpu::Executable> executable;
  };

  /// The threads, and what has been recorded for them.
  struct Crew {
    explicit Crew(const Options& options)
        : runtime({.workers = options.threads, .swimlane = options.profile, .task_slots = 1}) {}

    std::list<Recorded> recorded;  // The most recently used first.
    Runtime runtime;
  };

  cpu::Executable& executable_for(const graph::InputTypes& types, const Poll& poll) {
    std::list<Recorded>& recorded = crew_->recorded;
    const auto known = std::ranges::find(recorded, types, &Recorded::input_types);
    if (known != recorded.end()) {
      recorded.splice(recorded.begin(), recorded, known);
    } else {
      recorded.push_front({types, compile(types, poll)});
      if (std::ssize(recorded) > options_.cached_shapes) recorded.pop_back();
    }
    return *recorded.front().executable;
  }

  std::unique_ptr<cpu::Executable> compile(const graph::InputTypes& types, const Poll& poll) {
    const ThreadLimit alone(1);  // Or folding would leave other threads spinning beside the run.
    tiled::Program program = tile(lower(types, poll), cpu::Tiling(options_.threads));
    tiled::Placement placement = place(program);
    const tiled::Schedule schedule = tiled::schedule(program, placement);
    if (options_.dump_stage == "tiles") print(*options_.dump, program, placement, schedule);
    if (options_.verifies) verify(program, placement, schedule);
    if (poll) poll();
    cpu::BoundProgram bound(std::move(program), std::move(placement), weights_);
    weights_.pack(crew_->runtime);
    if (poll) poll();
    return std::make_unique<cpu::Executable>(std::move(bound), schedule, crew_->runtime);
  }

  tiled::Program lower(const graph::InputTypes& types, const Poll& poll) {
    const graph::Graph graph = graphs_.at(types, poll);
    if (options_.dump_stage == "graph") print(*options_.dump, graph);
    if (options_.verifies) verify(graph);
    if (poll) poll();
    return tiled::lower(graph, types.size(), weights_.source());
  }

  const Swimlane& swimlane() const {
    require(options_.profile,
            "a report or a trace on cpu needs a session that was made with 'profile'");
    return swimlane_;
  }

  const std::string title_;
  const Options options_;
  ModelSource source_;
  cpu::Weights weights_;
  GraphCache graphs_;
  cpu::Workspace workspace_;
  std::unique_ptr<Crew> crew_;
  Swimlane swimlane_;
  std::chrono::duration<double> run_time_{};
};

}  // namespace

std::unique_ptr<Backend> load_for_cpu(const ModelFile& model, const Options& options) {
  return std::make_unique<CpuBackend>(model, options);
}

}  // namespace tw::driver
