#include "driver/cpu_program.h"

#include <algorithm>
#include <list>

#include "passes/passes.h"
#include "support/error.h"
#include "support/parallel.h"
#include "targets/cpu/executable.h"
#include "targets/cpu/lower.h"

namespace tw {
namespace {

RuntimeOptions runtime_options(const CpuProgram::Options& options) {
  constexpr int kMostThreads = 1024;
  require(options.threads >= 0 && options.threads <= kMostThreads,
          "the number of threads is {}, but must be from 1 to {}, or 0 for every core",
          options.threads, kMostThreads);
  require(options.cached_shapes >= 1, "the number of cached shapes is {}, but must be at least 1",
          options.cached_shapes);
  return {.workers = options.threads, .swimlane = options.swimlane, .task_slots = 1};
}

}  // namespace

struct CpuProgram::State {
  struct Recorded {
    graph::InputTypes input_types;
    std::unique_ptr<cpu::Executable> executable;
  };

  State(ModelSource model, const Options& given)
      : options(given),
        source(std::move(model)),
        weights(source.take_matrices()),
        runtime(runtime_options(given)) {}

  cpu::Executable& executable_for(const graph::InputTypes& input_types,
                                  const std::function<void()>& poll) {
    const auto known = std::ranges::find(recorded, input_types, &Recorded::input_types);
    if (known != recorded.end()) {
      recorded.splice(recorded.begin(), recorded, known);
    } else {
      const ThreadLimit alone(1);  // Or folding would leave other threads spinning beside the run.
      const auto polled = [&](auto result) {
        if (poll) poll();
        return result;
      };
      const graph::Graph graph = polled(passes::simplify(
          passes::recognize(passes::simplify(polled(source.import(input_types))))));
      cpu::Program program = polled(lower(graph, input_types.size(), weights, runtime.workers()));
      weights.pack(runtime);
      if (poll) poll();
      recorded.push_front(
          {input_types, std::make_unique<cpu::Executable>(std::move(program), runtime)});
      if (std::ssize(recorded) > options.cached_shapes) recorded.pop_back();
    }
    return *recorded.front().executable;
  }

  const Options options;
  ModelSource source;
  cpu::Weights weights;
  cpu::Workspace workspace;
  std::list<Recorded> recorded;  // The most recently used first.
  Runtime runtime;
  Swimlane swimlane;
};

CpuProgram::CpuProgram(ModelSource source, const Options& options)
    : state_(std::make_unique<State>(std::move(source), options)) {}

CpuProgram::~CpuProgram() = default;

const std::vector<graph::InputSpec>& CpuProgram::inputs() const { return state_->source.inputs(); }
int CpuProgram::threads() const { return state_->runtime.workers(); }
const Swimlane& CpuProgram::swimlane() const { return state_->swimlane; }

void CpuProgram::prepare(const graph::InputTypes& input_types) {
  state_->executable_for(input_types, {});
}

NamedTensors CpuProgram::run(const NamedTensors& inputs, const Hooks& hooks) {
  State& state = *state_;
  std::vector<Tensor> ordered;
  for (const graph::InputSpec& spec : state.source.inputs()) {
    require(inputs.contains(spec.name) || spec.has_default, "input '{}' is missing", spec.name);
    if (inputs.contains(spec.name)) ordered.push_back(inputs.at(spec.name));
  }
  cpu::Executable& executable =
      state.executable_for(graph::resolve(state.source.inputs(), {}, inputs), hooks.poll);
  if (hooks.probe) return executable.run_in_order(state.workspace, ordered, hooks.probe);
  if (state.options.swimlane) state.runtime.take_swimlane();  // What a failed run has left.
  NamedTensors outputs = executable.run(state.runtime, state.workspace, ordered, hooks.poll);
  if (state.options.swimlane) state.swimlane = state.runtime.take_swimlane();
  return outputs;
}

}  // namespace tw
