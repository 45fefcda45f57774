#include "driver/cpu_backend.h"

#include <algorithm>

#include "report/cpu_page.h"
#include "runtime/core/chrome_trace.h"
#include "support/error.h"
#include "support/files.h"

namespace tw::driver {

CpuBackend::CpuBackend(const ModelFile& model, const Options& options, cpu::Weights::Policy policy)
    : title_(model.name),
      source_(model, onnx::ExternalData::kLeaveInFile),
      engine_(source_.take_matrices(), options, std::move(policy)) {}

GraphCache& CpuBackend::graphs_for(const graph::Decisions& decisions) {
  constexpr std::size_t kMostPaths = 32;
  // Enough for both branches of an If. A weight is never freed, so later paths add none.
  constexpr std::size_t kPathsWithWeights = 3;
  const auto known = std::ranges::find(graphs_, decisions, &GraphCache::decisions);
  if (known != graphs_.end()) return *known;
  if (graphs_.size() == kMostPaths) graphs_.pop_back();
  const auto adopt = [this](graph::Graph& kept, bool is_first) {
    engine_.weights().adopt_matrices(kept, is_first && graphs_.size() <= kPathsWithWeights);
  };
  return graphs_.emplace_front(source_, decisions, tiled::supports, adopt);
}

cpu::Executable& CpuBackend::executable(const CpuEngine::Key& key, const Poll& poll) {
  return engine_.executable(
      key, [&] { return graphs_for(key.decisions).at(key.types, poll); }, poll);
}

void CpuBackend::prepare(const graph::InputTypes& types, const NamedTensors& /*inputs*/,
                         const Hooks& hooks) {
  executable({types}, hooks.poll);
}

NamedTensors CpuBackend::run(const NamedTensors& inputs, const Hooks& hooks) {
  std::vector<Tensor> ordered;
  for (const graph::InputSpec& spec : source_.inputs()) {
    require(inputs.contains(spec.name) || spec.has_default, "input '{}' is missing", spec.name);
    if (inputs.contains(spec.name)) ordered.push_back(inputs.at(spec.name));
  }
  // Each decision costs a run as far as the tensor that makes it.
  for (CpuEngine::Key key{graph::resolve(source_.inputs(), {}, inputs)};;) {
    cpu::Executable& program = executable(key, hooks.poll);
    NamedTensors outputs = hooks.probe ? engine_.run_probed(program, ordered, hooks.probe)
                                       : engine_.run(program, ordered, hooks.poll);
    if (!graph::is_question(outputs.begin()->first)) return outputs;
    graph::decide(key.decisions, outputs.begin()->first, outputs.begin()->second);
  }
}

void CpuBackend::write_report(const std::filesystem::path& path, std::optional<double> seconds) {
  write_file(path,
             {report::cpu_page(engine_.swimlane(), title_, seconds.value_or(engine_.seconds()))});
}

void CpuBackend::write_trace(const std::filesystem::path& path) {
  write_file(path, {runtime::chrome_trace(engine_.swimlane())});
}

}  // namespace tw::driver
