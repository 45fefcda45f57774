// `run --target cpu`.

#include <fmt/format.h>

#include "compile_job.h"
#include "driver/cpu_program.h"
#include "driver/report.h"
#include "run_steps.h"
#include "support/error.h"

namespace tw::cli {
namespace {

void refuse_chip_flags(const ModelFlags& model) {
  require(!is_package(model), "'{}' is compiled for ipu21; give --target cpu the ONNX model",
          model.model);
  require(precision(model).value_or(DType::kF32) == DType::kF32,
          "--target cpu computes in f32, not {}", model.precision);
  require(!model.tiles && model.dump.empty() && !model.exchange.relocation &&
              !model.exchange.patcher && !steers_compiler(model),
          "--tiles, --dump, --relocation, --patcher, --calibrate, --effort, --plan, --save-plan "
          "and --cost-model apply to --target ipu21 only");
}

}  // namespace

void run_on_cpu(const ModelFlags& model, const RunFlags& flags) {
  refuse_chip_flags(model);
  Report report;
  const Stopwatch watch;
  ModelSource source(model.model, onnx::ExternalData::kLeaveInFile);
  const NamedTensors given = read_inputs(source.inputs(), input_files(model));
  graph::Dimensions sizes = dimensions(model);
  if (source.is_builtin() && given.empty()) sizes.emplace("batch", 1);
  const graph::InputTypes types = graph::resolve(source.inputs(), sizes, given);

  graph::Graph graph = given.empty() ? source.import(types) : graph::Graph();
  const NamedTensors inputs = given_or_seeded(given, graph, report);
  graph = {};
  const bool timed_tasks = !flags.trace.empty() || !flags.report.empty();
  CpuProgram program(std::move(source),
                     {.threads = model.threads.value_or(0), .swimlane = timed_tasks});
  program.prepare(types);
  report.json.update(
      {{"target", "cpu"}, {"threads", program.threads()}, {"compile_seconds", watch.seconds()}});
  report.line("target", fmt::format("cpu, {} thread{}, in float32", program.threads(),
                                    program.threads() == 1 ? "" : "s"));

  const NamedTensors outputs =
      timed_runs(flags.runs, report, [&](int) { return program.run(inputs); });
  if (!flags.report.empty()) {
    write_report(program.swimlane(), model.model, report.json["run_seconds"], flags.report);
    report.line("report", flags.report);
  }
  if (!flags.trace.empty()) {
    write_trace(program.swimlane(), flags.trace);
    report.line("trace", flags.trace);
  }

  std::optional<std::string> failure;
  if (flags.check) {
    graph = tw::load_model(flags.reference.empty() ? model.model : flags.reference, inputs);
    const CheckResult checked =
        check(graph, inputs, outputs,
              flags.min_cosine.value_or(default_min_cosine(ipu::own_precision(graph))),
              [&](const Probe& probe) { program.run(inputs, {.poll = {}, .probe = probe}); });
    report_check(checked, report);
    failure = checked.failure;
  }
  finish(model, flags, outputs, report);
  require(!failure, "the check failed: {}", failure.value_or(""));
}

}  // namespace tw::cli
