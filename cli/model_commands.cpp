// `run` and `compile`.

#include <fmt/format.h>

#include "compile_job.h"
#include "destinations.h"
#include "driver/check.h"
#include "driver/report.h"
#include "run_steps.h"
#include "summary.h"
#include "support/error.h"
#include "support/files.h"

namespace tw::cli {
namespace {

struct Compiled {
  LoadedModel model;
  std::string bytes;
};

Compiled load_and_compile(const ModelFlags& flags, Progress& progress, Report& report) {
  CompileJob job(flags, progress);
  const ipu::Compilation compilation = ipu::compile(job.model().graph, job.options());
  std::string bytes = ipu::encode(compilation.package);
  job.finish(compilation, report);
  return {std::move(job.model()), std::move(bytes)};
}

ipu::Package load_package(const ModelFlags& flags) {
  ipu::Package package = read_package(flags.model);
  require(flags.tiles.value_or(package.target.tiles) == package.target.tiles &&
              precision(flags).value_or(package.precision) == package.precision,
          "'{}' was compiled for {} tiles in {}; compile the model again to change that",
          flags.model, package.target.tiles, name_of(package.precision));
  require(flags.dimensions.empty() && flags.dump.empty() && !flags.exchange.relocation &&
              !flags.exchange.patcher,
          "--dim, --dump, --relocation and --patcher apply when compiling, and '{}' is compiled "
          "already",
          flags.model);
  require(!steers_compiler(flags),
          "--calibrate, --effort, --plan, --save-plan and --cost-model apply when compiling, and "
          "'{}' is compiled already",
          flags.model);
  return package;
}

/// The model that a package is checked against, at the package's shapes.
graph::Graph load_reference(const std::string& model, const NamedTensors& inputs) {
  require(!model.empty(),
          "a package does not hold its model; name that with --reference MODEL to check it");
  return tw::load_model(model, inputs);
}

void run_on_reference(const ModelFlags& model, const RunFlags& flags) {
  require(!is_package(model) && !flags.check && !model.tiles && model.precision.empty() &&
              model.dump.empty(),
          "the reference interpreter takes a model as it is: no package, --check, --tiles, "
          "--precision or --dump");
  require(!steers_compiler(model), "the reference interpreter has no plan and no FP8 scales");
  require(flags.report.empty() && flags.trace.empty(),
          "the reference interpreter has no timeline; --report and --trace need --target ipu21 or "
          "cpu");
  const Stopwatch watch;
  const LoadedModel loaded = load_model(model);
  Report report;
  report.json = {{"target", "reference"}, {"compile_seconds", watch.seconds()}};
  report.line("target", "the reference interpreter");
  const NamedTensors inputs = given_or_seeded(loaded.inputs, loaded.graph, report);
  finish(model, flags,
         timed_runs(flags.runs, report, [&](int) { return run_reference(loaded.graph, inputs); }),
         report);
}

void write_pages(IpuProgram& program, const std::string& title, const RunFlags& flags,
                 Progress& progress, Report& report) {
  if (!flags.report.empty()) {
    progress.update("writing the report");
    write_report(program, title, flags.report);
    report.line("report", flags.report);
  }
  if (!flags.trace.empty()) {
    progress.update("writing the trace");
    write_trace(program, title, flags.trace);
    report.line("trace", flags.trace);
  }
}

void run_on_simulator(const ModelFlags& model, const RunFlags& flags) {
  Progress progress;
  Report report;
  report.json["compile_seconds"] = 0.0;
  LoadedModel loaded;
  IpuProgram program([&] {
    if (is_package(model)) return load_package(model);
    Compiled compiled = load_and_compile(model, progress, report);
    loaded = std::move(compiled.model);
    return ipu::decode(compiled.bytes);  // The simulator sees only what a .twp file would hold.
  }());
  if (is_package(model)) loaded.inputs = read_inputs(program.host_program(), input_files(model));
  const NamedTensors inputs = given_or_seeded(loaded.inputs, program.host_program(), report);
  if (flags.check && (is_package(model) || !flags.reference.empty()))
    loaded.graph = load_reference(flags.reference, inputs);
  if (!flags.check) loaded = {};

  const IpuProgram::Result result = timed_runs(flags.runs, report, [&](int run) {
    return program.run(inputs, {{}, [&](double done) {
                                  progress.update(fmt::format("simulating: {:.0f}%",
                                                              100 * (run + done) / flags.runs));
                                }});
  });
  summarize(program, result.timing, report);
  std::optional<std::string> failure;
  if (flags.check) {
    progress.update("checking against the reference");
    const CheckResult checked =
        check(loaded.graph, inputs, result.outputs,
              flags.min_cosine.value_or(default_min_cosine(program.package().precision)),
              [&](const Probe& probe) {
                program.run(inputs, {probe, {}});
              });
    report_check(checked, report);
    failure = checked.failure;
  }
  write_pages(program, model.model, flags, progress, report);
  finish(model, flags, result.outputs, report);
  require(!failure, "the check failed: {}", failure.value_or(""));
}

}  // namespace

void run(const ModelFlags& model, const RunFlags& flags) {
  require(flags.runs >= 1, "--runs is {}, but must be at least 1", flags.runs);
  const double cosine = flags.min_cosine.value_or(1);
  require(cosine > -1 && cosine <= 1, "--min-cosine is {}, but must be above -1 and at most 1",
          cosine);
  announce_results({flags.report, flags.trace, model.save_plan});
  if (flags.target == "cpu") return run_on_cpu(model, flags);
  flags.target == "reference" ? run_on_reference(model, flags) : run_on_simulator(model, flags);
}

void compile(const ModelFlags& model, const std::string& output) {
  announce_results({output, model.save_plan});
  Progress progress;
  Report report;
  const std::string bytes = load_and_compile(model, progress, report).bytes;
  progress.update("timing the package");
  IpuProgram program(ipu::decode(bytes));
  summarize(program, program.time(), report);
  write_file(output, {bytes});
  report.line("wrote", fmt::format("{}: {} bytes, compiled in {:.2f} s", output,
                                   with_commas(std::ssize(bytes)),
                                   report.json["compile_seconds"].get<double>()));
  report.print(model.json);
}

}  // namespace tw::cli
