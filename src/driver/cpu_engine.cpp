#include "driver/cpu_engine.h"

#include <algorithm>

#include "support/error.h"
#include "support/parallel.h"
#include "targets/cpu/tiling.h"

namespace tw::driver {

CpuEngine::Crew::Crew(const Options& options)
    : runtime({.workers = options.threads,
               .dispatcher = options.fill ? Dispatcher::kDedicated : Dispatcher::kWorkers,
               .fill = options.fill.value_or(FillPolicy::kSplit),
               .gating = options.gating,
               .swimlane = options.profile,
               .task_slots = 1}) {}

CpuEngine::CpuEngine(NamedTensors weights, Options options, cpu::Weights::Policy policy)
    : options_(std::move(options)),
      weights_(std::move(weights), std::move(policy)),
      crew_(std::make_unique<Crew>(options_)) {}

cpu::Executable& CpuEngine::executable(const Key& key,
                                       const std::function<graph::Graph()>& make_graph,
                                       const Poll& poll) {
  std::list<Recorded>& recorded = crew_->recorded;
  const auto known = std::ranges::find(recorded, key, &Recorded::key);
  if (known != recorded.end()) {
    recorded.splice(recorded.begin(), recorded, known);
  } else {
    const ThreadLimit alone(1);  // Or folding would leave other threads spinning beside the run.
    tiled::Program program = lower(make_graph(), key.types.size(), poll);
    recorded.push_front({key, compile(std::move(program), poll)});
    if (std::ssize(recorded) > options_.cached_shapes * pieces_) recorded.pop_back();
  }
  return *recorded.front().executable;
}

tiled::Program CpuEngine::lower(const graph::Graph& graph, std::size_t inputs, const Poll& poll) {
  if (options_.dump_stage == "graph") print(*options_.dump, graph);
  if (options_.verifies) verify(graph);
  if (poll) poll();
  return tile(tiled::lower(graph, inputs, weights_.source()), cpu::Tiling(options_.threads));
}

std::unique_ptr<cpu::Executable> CpuEngine::compile(tiled::Program program, const Poll& poll) {
  tiled::Placement placement = place(program);
  const tiled::Schedule schedule = tiled::schedule(program, placement);
  if (options_.dump_stage == "tiles") print(*options_.dump, program, placement, schedule);
  if (options_.verifies) verify(program, placement, schedule);
  if (poll) poll();
  cpu::BoundProgram bound(std::move(program), std::move(placement), weights_);
  weights_.pack(runtime());
  if (poll) poll();
  return std::make_unique<cpu::Executable>(std::move(bound), schedule, runtime());
}

NamedTensors CpuEngine::run(cpu::Executable& executable, std::span<const Tensor> inputs,
                            const Poll& poll, const cpu::RunParameters& parameters) {
  workspace_.parameters = parameters;
  const auto work = [&] { return executable.run(runtime(), workspace_, inputs, poll); };
  return is_timing_ ? work() : timed(std::cref(work));
}

NamedTensors CpuEngine::timed(const std::function<NamedTensors()>& work) {
  if (options_.profile) runtime().take_swimlane();  // What other work has left.
  const auto start = std::chrono::steady_clock::now();
  is_timing_ = true;
  const std::unique_ptr<bool, void (*)(bool*)> reset(&is_timing_,
                                                     [](bool* flag) { *flag = false; });
  NamedTensors outputs = work();
  run_time_ = std::chrono::steady_clock::now() - start;
  if (options_.profile) swimlane_ = runtime().take_swimlane();
  return outputs;
}

NamedTensors CpuEngine::run_probed(cpu::Executable& executable, std::span<const Tensor> inputs,
                                   const cpu::BoundProgram::Probe& probe) {
  return executable.program().run_in_order(workspace_, inputs, probe);
}

void CpuEngine::replace_threads() {
  if (options_.threads == 1 && !options_.fill) return;
  auto fresh = std::make_unique<Crew>(options_);
  // Destroying it would join threads that this process does not have.
  static_cast<void>(std::exchange(crew_, std::move(fresh)).release());
}

const Swimlane& CpuEngine::swimlane() const {
  require(options_.profile,
          "a report or a trace on cpu needs a session that was made with 'profile'");
  return swimlane_;
}

}  // namespace tw::driver
